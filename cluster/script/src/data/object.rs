//! Objects that have no JSON equivalent, such as iterators, matchers, streams and dates.

use std::ops::Range;
use std::rc::Rc;

use jiff::{SignedDuration, Span};

use super::{Heap, ListId, MapId, NumberFormat, Text, Type, Value, ValueKind};
use crate::error::{Fault, InterpResult};
use crate::eval::Function;
use crate::pattern::Searcher;
use crate::time::{Formatter, Temporal, Zone};

/// An object in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectId(usize);

/// A `Map.Entry`: a copy of a field as it was when the entry was created.
#[derive(Clone)]
pub struct MapEntry<'a> {
    pub map: MapId,
    pub key: Value<'a>,
    pub value: Value<'a>,
}

/// An exception that was caught or can be thrown. `class` is in snake case, as in error responses.
#[derive(Clone)]
pub struct Exception<'a> {
    pub class: Text<'a>,
    pub message: Value<'a>,
}

/// An `Iterator`.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub list: ListId,
    /// The expected length of the list, which detects concurrent modification.
    pub len: usize,
    pub next: usize,
    pub can_remove: bool,
}

/// A search for a pattern in a string.
#[derive(Clone)]
pub struct Matcher<'a> {
    pub pattern: Value<'a>,
    pub text: Text<'a>,
    /// The last match, and whether it was required to match the entire text.
    pub last_match: Option<(Range<usize>, bool)>,
    /// Where the next search starts.
    pub search_start: usize,
}

/// A lazy stream: a source list, and the stages that each item passes through when it is pulled.
#[derive(Clone)]
pub struct Stream<'a> {
    pub source: ListId,
    pub stages: Rc<[StreamStage<'a>]>,
    /// The type of the output items: a primitive for `IntStream` and similar, and otherwise `def`.
    pub element: Type,
}

/// An `Optional`, which is empty if it holds null.
#[derive(Clone)]
pub struct Optional<'a> {
    pub content: Value<'a>,
    /// A primitive for `OptionalInt` and similar, and otherwise `def`.
    pub element: Type,
}

/// An intermediate operation of a stream.
#[derive(Clone)]
pub enum StreamStage<'a> {
    Filter(Value<'a>),
    Map(Value<'a>),
    Peek(Value<'a>),
    Convert(Type),
}

/// Defines `Object`, and a `Heap` accessor for each of its variants.
macro_rules! objects {
    ($($variant:ident($type:ty) => $accessor:ident, $name:literal;)*) => {
        /// The state of an object.
        pub enum Object<'a> {
            $($variant($type),)*
        }

        impl<'a> Heap<'a> {$(
            #[doc = concat!("Returns the state of a `", $name, "`. Fails for any other value.")]
            pub fn $accessor(&mut self, value: &Value<'a>) -> InterpResult<&mut $type> {
                if let Value::Object(_, id) = value
                    && let Object::$variant(state) = &mut self.objects[id.0]
                {
                    return Ok(state);
                }
                Err(value.mismatch($name))
            }
        )*}
    };
}

objects! {
    Builder(String) => builder, "StringBuilder";
    Cursor(Cursor) => cursor, "Iterator";
    Duration(SignedDuration) => duration, "Duration";
    Entry(MapEntry<'a>) => entry, "Map.Entry";
    Exception(Exception<'a>) => exception, "Exception";
    Formatter(Formatter<'a>) => formatter, "DateTimeFormatter";
    Function(Function<'a>) => function, "Function";
    Matcher(Matcher<'a>) => matcher, "Matcher";
    Temporal(Temporal) => temporal, "date or time";
    NumberFormat(Box<NumberFormat>) => number_format, "NumberFormat";
    Optional(Optional<'a>) => optional, "Optional";
    Pattern(Box<Searcher>) => pattern, "Pattern";
    Period(Span) => period, "Period";
    Stream(Stream<'a>) => stream, "Stream";
    Zone(Zone) => zone, "ZoneId";
}

impl<'a> Heap<'a> {
    pub fn new_object(&mut self, object: Object<'a>) -> InterpResult<Value<'a>> {
        let kind = match &object {
            Object::Builder(_) => ValueKind::StringBuilder,
            Object::Cursor(_) => ValueKind::Iterator,
            Object::Duration(_) => ValueKind::Duration,
            Object::Entry(_) => ValueKind::Entry,
            Object::Exception(_) => ValueKind::Exception,
            Object::Formatter(_) => ValueKind::DateTimeFormatter,
            Object::Function(_) => ValueKind::Function,
            Object::Matcher(_) => ValueKind::Matcher,
            Object::Temporal(temporal) => temporal.kind,
            Object::NumberFormat(_) => ValueKind::NumberFormat,
            Object::Optional(_) => ValueKind::Optional,
            Object::Pattern(_) => ValueKind::Pattern,
            Object::Period(_) => ValueKind::Period,
            Object::Stream(_) => ValueKind::Stream,
            Object::Zone(_) => ValueKind::ZoneId,
        };
        self.budget.charge_memory(size_of::<Object>())?;
        self.objects.push(object);
        Ok(Value::Object(kind, ObjectId(self.objects.len() - 1)))
    }

    pub(super) fn object(&self, id: ObjectId) -> &Object<'a> {
        &self.objects[id.0]
    }

    /// Calls `work` with a pattern's searcher and the budget, which the `pattern` accessor cannot
    /// borrow at the same time.
    pub fn with_searcher<T>(
        &mut self,
        pattern: &Value<'a>,
        work: impl FnOnce(&mut Searcher, &mut super::Budget) -> InterpResult<T>,
    ) -> InterpResult<T> {
        if let Value::Object(_, id) = pattern
            && let Object::Pattern(searcher) = &mut self.objects[id.0]
        {
            return work(searcher, &mut self.budget);
        }
        Err(pattern.mismatch("Pattern"))
    }

    /// Converts an exception object to the fault that throwing it raises.
    pub fn exception_to_fault(&mut self, exception: &Value<'a>) -> InterpResult<Fault> {
        let Exception { class, message } = self.exception(exception)?.clone();
        let message = if message.is_null() { class.clone() } else { self.display(&message)? };
        self.budget.charge_scan(class.len() + message.len())?;
        Ok(Fault::new(&class, &*message))
    }

    /// Implements `Map.Entry.setValue`, and returns the old value. Also updates the entry's map,
    /// unless the key has been removed from it.
    pub fn set_entry(&mut self, entry: &Value<'a>, value: Value<'a>) -> InterpResult<Value<'a>> {
        let MapEntry { map, key, .. } = self.entry(entry)?.clone();
        if self.lookup(map, &key)?.is_some() {
            self.put(map, &key, value.clone())?;
        }
        Ok(std::mem::replace(&mut self.entry(entry)?.value, value))
    }
}
