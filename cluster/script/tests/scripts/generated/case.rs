//! One generated script, and how Pawl's result relates to the peer's.

use pawl_script::{Input, Script, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::input;

/// Both the document and the parameters.
pub const DATA: &str = r#"{"n":7,"neg":-12,"zero":0,"big":4000000000,"price":19.99,"rate":0.125,
    "yes":true,"no":false,"name":"Harbour Lamp","none":null,"nums":[3,1,4,1,5,9,2,6],
    "stock":{"red":2,"blue":0,"amber":11,"teal":-3,"green":5}}"#;

/// A script leaves its result in `x`. Since a document cannot hold every value, `describe` gives its
/// type and its text.
const FUNCTIONS: &str = "
    double half(double v) { v / 2 }
    float single(float v) { v }
    long wide(long v) { v }
    double real(double v) { v }
    double small(double v) {
        if (Math.abs(v) >= 9007199254740992L) { throw new IllegalStateException('rounds') }
        return v
    }
    int fits(def v) {
        if ((int) v != v) { throw new IllegalStateException('wraps') }
        return (int) v
    }
    String describe(def v) {
        String type = v instanceof Byte ? 'byte' : v instanceof Short ? 'short'
            : v instanceof Character ? 'char' : v instanceof Integer ? 'int'
            : v instanceof Long ? 'long' : v instanceof Float ? 'float'
            : v instanceof Double ? 'double' : v instanceof BigDecimal ? 'decimal' : 'other';
        if (type == 'char') { v = (int) v }
        return type + ' ' + v
    }";

type Brackets = (&'static str, &'static str);

/// Marks in a generated script, and what they become in each `Form`.
const MARKS: [([char; 2], [Brackets; 3]); 3] = [
    // Arithmetic on `int`s.
    (['«', '»'], [("(", ")"), ("((int) (", "))"), ("fits(", ")")]),
    // The same where the type is not known statically, which a bare cast would change.
    (['⟨', '⟩'], [("(", ")"), ("[(int) (", ")][0]"), ("[fits(", ")][0]")]),
    // A result that Painless makes a `double`.
    (['‹', '›'], [("(", ")"), ("real(", ")"), ("small(", ")")]),
];

/// Beside `MARKS`, `script` has `⟦a¦b¦c⟧` for a compound assignment in each `Form`.
#[derive(Serialize, Deserialize)]
pub struct Case {
    pub script: String,
    pub groovy: bool,
    /// Whether `x` is stored as it is, rather than described.
    pub stores: bool,
}

/// A difference is put down to a stated exception only if the guarded form shows that the exception
/// arises, and Java's form gives the peer's result.
#[derive(Clone, Copy)]
enum Form {
    AsWritten,
    /// With the casts that Java implies spelled out.
    Java,
    /// Throws where one of those casts would change a value.
    Guarded,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Value(Value),
    Error(String),
}

impl Outcome {
    /// A fraction becomes text, since `serde_json` may not read back exactly what it writes.
    pub fn stored(value: &Value) -> Outcome {
        Outcome::Value(if value.is_f64() {
            format!("stored {value}").into()
        } else {
            value.clone()
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Agreement {
    Same,
    BothFail,
    /// Java wraps an `int`. Pawl has the exact value, or an error.
    IntOverflow,
    /// Java wraps or saturates. Pawl has an error.
    OverflowError,
    /// Java's compound assignment wraps or drops a fraction.
    CompoundAssignment,
    /// A whole result of `Math.max`, `min` or `abs` is stored without `.0`, or keeps digits that a
    /// `double` lacks.
    WholeDouble,
    /// A function that Java does not specify exactly is off by one in the last bit.
    LastBit,
    /// `DecimalFormat` spells a huge `double` with other digits, which read back as the same.
    HugeFormatted,
    /// OpenSearch stores NaN and infinities as strings. Pawl has an error.
    NotFinite,
    OnlyPawlRunsIt,
    Different,
}

impl Case {
    pub fn body(&self) -> String {
        self.render(Form::AsWritten)
    }

    fn render(&self, form: Form) -> String {
        let mut script = self.script.clone();
        for (marks, forms) in MARKS {
            let (open, close) = forms[form as usize];
            script = script.replace(marks[0], open).replace(marks[1], close);
        }
        let parts = script.split(['⟦', '¦', '⟧']).enumerate();
        parts
            .filter(|(at, _)| [0, form as usize + 1].contains(&(at % 4)))
            .map(|(_, it)| it)
            .collect()
    }

    pub fn source(&self) -> String {
        self.complete(&self.body())
    }

    fn complete(&self, body: &str) -> String {
        let result = if self.stores { "x" } else { "describe(x)" };
        format!("{FUNCTIONS}\ndef doc = ctx._source; def x; {body}; ctx._source = ['x': {result}]")
    }

    pub fn run(&self) -> Outcome {
        self.run_body(&self.body())
    }

    fn run_body(&self, body: &str) -> Outcome {
        let input = Input { groovy: self.groovy, creating: !self.groovy, ..input(DATA, DATA) };
        match Script::compile(&self.complete(body)).and_then(|it| it.run(&input, &mut 0)) {
            Ok(Verdict::Index(json)) => {
                Outcome::stored(&serde_json::from_slice::<Value>(&json).unwrap()["x"])
            }
            Ok(other) => panic!("{body}: {other:?}"),
            Err(error) => Outcome::Error(error.message),
        }
    }

    pub fn compare(&self, peer: &Outcome) -> Agreement {
        let own = self.run();
        match (&own, peer) {
            (Outcome::Error(_), Outcome::Error(_)) => return Agreement::BothFail,
            _ if own == *peer => return Agreement::Same,
            _ => {}
        }
        let exception = match self.run_body(&self.render(Form::Guarded)) {
            Outcome::Error(message) if message == "wraps" => Agreement::IntOverflow,
            Outcome::Error(message) if message == "narrows" => Agreement::CompoundAssignment,
            Outcome::Error(message) if message == "rounds" => Agreement::WholeDouble,
            _ => return self.classify(&own, peer),
        };
        match self.classify(&self.run_body(&self.render(Form::Java)), peer) {
            unexplained @ (Agreement::OnlyPawlRunsIt | Agreement::Different) => unexplained,
            _ => exception,
        }
    }

    fn classify(&self, own: &Outcome, peer: &Outcome) -> Agreement {
        match (own, peer) {
            _ if own == peer => Agreement::Same,
            (Outcome::Error(_), Outcome::Error(_)) => Agreement::BothFail,
            (Outcome::Error(message), _) if message.contains(" overflow: ") => {
                Agreement::OverflowError
            }
            (Outcome::Error(message), Outcome::Value(Value::String(peer)))
                if *message == format!("[{peer}] cannot be stored in JSON") =>
            {
                Agreement::NotFinite
            }
            (Outcome::Value(own), Outcome::Value(peer)) => self.compare_numbers(own, peer),
            (Outcome::Value(_), Outcome::Error(_)) => Agreement::OnlyPawlRunsIt,
            _ => Agreement::Different,
        }
    }

    fn compare_numbers(&self, own: &Value, peer: &Value) -> Agreement {
        let calls =
            |names: &str| names.split(' ').any(|it| self.script.contains(&format!("Math.{it}(")));
        let bits = |value: &Value| {
            Some(value.as_str()?.strip_prefix("double ")?.parse::<f64>().ok()?.to_bits())
        };
        let formatted = |value: &Value| {
            let digits = value.as_str()?.strip_prefix("other ")?.replace(',', "");
            digits
                .trim_matches(|it: char| !it.is_ascii_digit())
                .parse()
                .ok()
                .filter(|it: &f64| *it > 1e17)
        };
        match bits(own).zip(bits(peer)) {
            _ if self.script.contains("Format")
                && formatted(own).is_some_and(|it| Some(it) == formatted(peer)) =>
            {
                Agreement::HugeFormatted
            }
            _ if own.as_i64().is_some_and(|it| {
                Outcome::stored(&(it as f64).into()) == Outcome::Value(peer.clone())
            }) && calls("max min abs") =>
            {
                Agreement::WholeDouble
            }
            Some((own, peer))
                if own.abs_diff(peer) == 1
                    && calls("sin cos tan exp log log10 pow cbrt sinh cosh tanh hypot") =>
            {
                Agreement::LastBit
            }
            _ => Agreement::Different,
        }
    }
}
