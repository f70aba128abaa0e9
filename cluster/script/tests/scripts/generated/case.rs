//! One generated script, and the comparison of Pawl's result with the reference implementation's.

use pawl_script::{Script, ScriptInput, UpdateAction};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::input;

/// The JSON that is used as both the document and the parameters.
pub const DATA: &str = r#"{"n":7,"neg":-12,"zero":0,"big":4000000000,"price":19.99,"rate":0.125,
    "yes":true,"no":false,"name":"Harbour Lamp","none":null,"nums":[3,1,4,1,5,9,2,6],
    "stock":{"red":2,"blue":0,"amber":11,"teal":-3,"green":5}}"#;

/// Helper functions for every script. A script leaves its result in `x`. A document cannot
/// represent every value, so `describe` converts it to its type and its text.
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

/// The marker pairs in a generated script, and their replacements in each `Rendering`.
const MARKERS: [([char; 2], [Brackets; 3]); 3] = [
    // Arithmetic on `int`s.
    (['«', '»'], [("(", ")"), ("((int) (", "))"), ("fits(", ")")]),
    // The same, where the type is not known statically. A bare cast would change the static type.
    (['⟨', '⟩'], [("(", ")"), ("[(int) (", ")][0]"), ("[fits(", ")][0]")]),
    // A result that Painless converts to `double`.
    (['‹', '›'], [("(", ")"), ("real(", ")"), ("small(", ")")]),
];

/// A generated script. In addition to `MARKERS`, `script` contains `⟦a¦b¦c⟧` for a compound
/// assignment, with one alternative for each `Rendering`.
#[derive(Serialize, Deserialize)]
pub struct Case {
    pub script: String,
    pub groovy: bool,
    /// Whether `x` is stored directly, rather than through `describe`.
    pub stores: bool,
}

/// A way to expand the markers in a script.
///
/// A mismatch is attributed to a documented difference from Java only if the `Guarded` rendering
/// shows that the difference applies, and the `Java` rendering gives the reference result.
#[derive(Clone, Copy)]
enum Rendering {
    AsWritten,
    /// Makes Java's implicit casts explicit.
    Java,
    /// Throws wherever one of those casts would change a value.
    Guarded,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum CaseResult {
    Value(Value),
    Error(String),
}

impl CaseResult {
    /// Converts a stored value. A floating-point number becomes text, so that every digit and the
    /// sign of a zero are compared.
    pub fn stored(value: &Value) -> CaseResult {
        CaseResult::Value(if value.is_f64() {
            format!("stored {value}").into()
        } else {
            value.clone()
        })
    }
}

/// How Pawl's result relates to the reference result. `Different` fails the test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Agreement {
    Same,
    BothFail,
    /// Java wraps an `int`. Pawl returns the exact value, or fails.
    IntOverflow,
    /// Java wraps or saturates. Pawl fails.
    OverflowError,
    /// Java's compound assignment wraps or drops a fraction.
    CompoundAssignment,
    /// An integral result of `Math.max`, `min` or `abs` is stored without `.0`, or keeps digits
    /// that a `double` would lose.
    IntegralDouble,
    /// A function that Java does not specify exactly is off by one in the last bit.
    LastBit,
    /// `DecimalFormat` prints a huge `double` with different digits, which parse to the same value.
    HugeFormatted,
    /// OpenSearch stores NaN and infinities as strings. Pawl fails.
    NotFinite,
    OnlyPawlRunsIt,
    Different,
}

impl Case {
    pub fn body(&self) -> String {
        self.render(Rendering::AsWritten)
    }

    fn render(&self, rendering: Rendering) -> String {
        let mut script = self.script.clone();
        for (markers, renderings) in MARKERS {
            let (open, close) = renderings[rendering as usize];
            script = script.replace(markers[0], open).replace(markers[1], close);
        }
        let parts = script.split(['⟦', '¦', '⟧']).enumerate();
        parts
            .filter(|(at, _)| [0, rendering as usize + 1].contains(&(at % 4)))
            .map(|(_, it)| it)
            .collect()
    }

    pub fn source(&self) -> String {
        self.full_source(&self.body())
    }

    fn full_source(&self, body: &str) -> String {
        let result = if self.stores { "x" } else { "describe(x)" };
        format!("{FUNCTIONS}\ndef doc = ctx._source; def x; {body}; ctx._source = ['x': {result}]")
    }

    pub fn run(&self) -> CaseResult {
        self.run_body(&self.body())
    }

    fn run_body(&self, body: &str) -> CaseResult {
        let input =
            ScriptInput { groovy: self.groovy, creating: !self.groovy, ..input(DATA, DATA) };
        match Script::compile(&self.full_source(body)).and_then(|it| it.run(&input, &mut 0)) {
            Ok(UpdateAction::Index(json)) => {
                CaseResult::stored(&serde_json::from_slice::<Value>(&json).unwrap()["x"])
            }
            Ok(other) => panic!("{body}: {other:?}"),
            Err(error) => CaseResult::Error(error.message),
        }
    }

    pub fn compare(&self, reference: &CaseResult) -> Agreement {
        let ours = self.run();
        match (&ours, reference) {
            (CaseResult::Error(_), CaseResult::Error(_)) => return Agreement::BothFail,
            _ if ours == *reference => return Agreement::Same,
            _ => {}
        }
        let exception = match self.run_body(&self.render(Rendering::Guarded)) {
            CaseResult::Error(message) if message == "wraps" => Agreement::IntOverflow,
            CaseResult::Error(message) if message == "narrows" => Agreement::CompoundAssignment,
            CaseResult::Error(message) if message == "rounds" => Agreement::IntegralDouble,
            _ => return self.classify(&ours, reference),
        };
        match self.classify(&self.run_body(&self.render(Rendering::Java)), reference) {
            unexplained @ (Agreement::OnlyPawlRunsIt | Agreement::Different) => unexplained,
            _ => exception,
        }
    }

    fn classify(&self, ours: &CaseResult, reference: &CaseResult) -> Agreement {
        match (ours, reference) {
            _ if ours == reference => Agreement::Same,
            (CaseResult::Error(_), CaseResult::Error(_)) => Agreement::BothFail,
            (CaseResult::Error(message), _) if message.contains(" overflow: ") => {
                Agreement::OverflowError
            }
            (CaseResult::Error(message), CaseResult::Value(Value::String(reference)))
                if *message == format!("[{reference}] cannot be stored in JSON") =>
            {
                Agreement::NotFinite
            }
            (CaseResult::Value(ours), CaseResult::Value(reference)) => {
                self.compare_numbers(ours, reference)
            }
            (CaseResult::Value(_), CaseResult::Error(_)) => Agreement::OnlyPawlRunsIt,
            _ => Agreement::Different,
        }
    }

    fn compare_numbers(&self, ours: &Value, reference: &Value) -> Agreement {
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
        match bits(ours).zip(bits(reference)) {
            _ if self.script.contains("Format")
                && formatted(ours).is_some_and(|it| Some(it) == formatted(reference)) =>
            {
                Agreement::HugeFormatted
            }
            _ if ours.as_i64().is_some_and(|it| {
                CaseResult::stored(&(it as f64).into()) == CaseResult::Value(reference.clone())
            }) && calls("max min abs") =>
            {
                Agreement::IntegralDouble
            }
            Some((ours, reference))
                if ours.abs_diff(reference) == 1
                    && calls("sin cos tan exp log log10 pow cbrt sinh cosh tanh hypot") =>
            {
                Agreement::LastBit
            }
            _ => Agreement::Different,
        }
    }
}
