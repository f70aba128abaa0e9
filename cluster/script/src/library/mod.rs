//! The methods that scripts can call.
//!
//! Each is a row of a table: a name, a number of arguments and a function. To add a method, add a
//! row. Names are looked up when a script is compiled, so a call only picks by its receiver's type.

mod class;
mod list;
mod map;
mod number;
mod text;

pub use class::Class;
pub use list::{filter, position_in};

use crate::data::{Heap, Value};
use crate::error::{Fault, NULL_POINTER, Outcome};

/// The body of a method. It may index `args` up to the arity of its row.
pub type Builtin = for<'a> fn(&mut Call<'_, 'a>) -> Outcome<Value<'a>>;

type Table = &'static [(&'static str, usize, Builtin)];

/// The arity of a row that takes any number of arguments.
const VARIADIC: usize = usize::MAX;

/// The methods of every value but null.
const OBJECT: Table = &[
    ("equals", 1, |c| Ok(c.heap.equals(c.this, &c.args[0])?.into())),
    ("toString", 0, |c| Ok(c.heap.display(c.this)?.into())),
];

/// What a builtin works with.
pub struct Call<'c, 'a> {
    pub heap: &'c mut Heap<'a>,
    /// The receiver, or null for a static method.
    pub this: &'c Value<'a>,
    pub args: &'c [Value<'a>],
}

impl<'a> Call<'_, 'a> {
    /// Pays for one pass over every string involved, so that a builtin charges only for more.
    pub fn run(mut self, builtin: Builtin) -> Outcome<Value<'a>> {
        for value in self.args.iter().chain([self.this]) {
            self.heap.budget.scan(value.text_bytes())?;
        }
        builtin(&mut self)
    }
}

/// What one name and arity mean for each type of receiver.
#[derive(Debug)]
pub struct Method {
    name: Box<str>,
    text: Option<Builtin>,
    number: Option<Builtin>,
    list: Option<Builtin>,
    map: Option<Builtin>,
    entry: Option<Builtin>,
    object: Option<Builtin>,
}

impl Method {
    /// `None` if no type has such a method.
    pub fn find(name: &str, arity: usize) -> Option<Method> {
        let tables =
            [text::METHODS, number::METHODS, list::METHODS, map::METHODS, map::ENTRY, OBJECT];
        let rows = tables.map(|table| row(table, name, arity));
        let [text, number, list, map, entry, object] = rows;
        let found = rows.iter().any(Option::is_some);
        found.then(|| Method { name: name.into(), text, number, list, map, entry, object })
    }

    pub fn on(&self, receiver: &Value<'_>) -> Outcome<Builtin> {
        let name = &self.name;
        let own = match receiver {
            Value::Null => {
                return Err(Fault::new(NULL_POINTER, format!("cannot call [{name}] on [null]")));
            }
            Value::Text(_) => self.text,
            Value::Number(..) => self.number,
            Value::List(_) => self.list,
            Value::Map(_) => self.map,
            Value::Entry(_) => self.entry,
            Value::Bool(_) | Value::Opaque(_) => None,
        };
        let missing = || Fault::illegal(format!("cannot call [{name}] on [{}]", receiver.kind()));
        own.or(self.object).ok_or_else(missing)
    }
}

fn row(table: Table, name: &str, arity: usize) -> Option<Builtin> {
    let found = table.iter().find(|row| row.0 == name && (row.1 == arity || row.1 == VARIADIC));
    found.map(|row| row.2)
}

/// The result of a search, as Java reports it.
fn index_or_minus_one<'a>(index: Option<usize>) -> Value<'a> {
    index.map_or(Value::from(-1_i64), Value::from)
}
