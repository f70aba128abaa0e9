//! Infers the types of undeclared fields, which Elasticsearch calls dynamic mapping.
//!
//! The first value of a field decides its type, by Elasticsearch's rules. There is one difference:
//! Elasticsearch truncates a later fraction in a `long`, whereas Pawl widens the field to `double`.
//! A `double` cannot represent every `long`, so writes change the field at most once, in one of two
//! ways:
//!
//! | whichever arrives first | the field becomes | and then rejects |
//! | --- | --- | --- |
//! | a fraction | [`Type::Double`] | an integer that a `double` would round |
//! | an integer that a `double` would round | [`Type::LargeLong`] | a fraction |

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use pawl_proto::InferredField;
use pawl_proto::inferred_field::Type;
use serde_json::{Map, Value as Json, json};

use super::field::{CONSTANT_KEYWORD, UNSEARCHABLE};
use super::numeric::integer_bounds;
use super::{
    DynamicMode, FieldKind, FieldMapping, Mapping, MappingNode, parent, parse, path_error,
};
use crate::date::{self, DateFormat, Rounding};
use crate::json::{as_list, text};
use crate::{Error, Result};

/// The `ignore_above` of the `.keyword` multi-field that an inferred text field gets.
pub(super) const KEYWORD_IGNORE_ABOVE: usize = 256;

/// The formats for date detection, unless the mapping has `dynamic_date_formats`.
static DEFAULT_DATE_FORMATS: LazyLock<[(Type, DateFormat); 2]> = LazyLock::new(|| {
    [
        (Type::Date, "strict_date_optional_time"),
        (Type::SlashedDate, "yyyy/MM/dd HH:mm:ss||yyyy/MM/dd"),
    ]
    .map(|(kind, format)| (kind, DateFormat::new(format).expect("the format is supported")))
});

/// Decides which strings are inferred as dates or numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct TypeDetection {
    pub ignores_dates: bool,
    /// `numeric_detection`.
    pub detects_numbers: bool,
    /// The mapping's `dynamic_date_formats`, each as text and compiled.
    formats: Option<Vec<(String, DateFormat)>>,
}

impl TypeDetection {
    /// Parses the value of `dynamic_date_formats`.
    pub fn set_formats(&mut self, formats: &Json) -> Result<()> {
        let parse = |value| {
            let name = text("dynamic_date_formats", value)?;
            if name.starts_with("epoch_") {
                let reason = format!("Epoch [{name}] is not supported as dynamic date format");
                return Err(Error::invalid("mapper_parsing_exception", reason));
            }
            DateFormat::new(&name).map(|format| (name.into_owned(), format))
        };
        let formats = if formats == "none" { &[] } else { as_list(formats) };
        self.formats = Some(formats.iter().map(parse).collect::<Result<_>>()?);
        Ok(())
    }

    /// If `text` is a date or a number, returns its type, and the format if that came from
    /// `dynamic_date_formats`.
    fn detect(&self, text: &str) -> Option<(Type, Option<String>)> {
        // A numeric string could be a year, but is more often something else.
        if let Ok(number) = text.parse::<f64>() {
            let kind = if text.parse::<i64>().is_ok() { Type::Long } else { Type::Float };
            return (self.detects_numbers && number.is_finite()).then_some((kind, None));
        }
        if self.ignores_dates {
            return None;
        }
        let parses =
            |format: &DateFormat| format.parse(text, Rounding::Down, &TimeZone::UTC).is_ok();
        match &self.formats {
            Some(formats) => {
                let (name, _) = formats.iter().find(|(_, format)| parses(format))?;
                Some((Type::Date, Some(name.clone())))
            }
            None => DEFAULT_DATE_FORMATS
                .iter()
                .find(|(_, it)| parses(it))
                .map(|(kind, _)| (*kind, None)),
        }
    }
}

/// An inferred field without a date format of its own.
pub(super) fn new_field(path: &str, kind: Type) -> InferredField {
    InferredField { path: path.into(), r#type: kind.into(), format: None, definition: None }
}

/// Infers a field from its first value. `token` is a JSON string, number or boolean, and `text` is
/// the same value without quotes.
pub(super) fn from_first_value(
    path: &str,
    token: &[u8],
    text: &str,
    detection: &TypeDetection,
) -> InferredField {
    let (kind, format) = match token.first() {
        Some(b't' | b'f') => (Type::Boolean, None),
        Some(b'"') => detection.detect(text).unwrap_or((Type::Text, None)),
        _ if text.contains(['.', 'e', 'E']) => (Type::Float, None),
        _ => (Type::Long, None),
    };
    InferredField { format, ..new_field(path, kind) }
}

/// Returns the type that an inferred field must change to before it can accept a value, or `None`
/// if no change is needed.
///
/// A value that `is_already_stored` can no longer be rejected. If a field has both fractions and
/// large integers, rounding the integers is better than losing the fractions.
pub(super) fn widened_type(
    inferred: Type,
    text: &str,
    is_already_stored: bool,
) -> Result<Option<Type>> {
    if !matches!(inferred, Type::Long | Type::LargeLong | Type::Double) {
        return Ok(None);
    }
    let needed = match integer_bounds(text) {
        Ok((ceil, floor)) if ceil != floor => Type::Double,
        Ok((integer, _)) if integer as f64 as i128 != integer && i64::try_from(integer).is_ok() => {
            Type::LargeLong
        }
        _ => return Ok(None),
    };
    match (inferred, needed) {
        (Type::Long, _) => Ok(Some(needed)),
        (Type::LargeLong, Type::Double) if is_already_stored => Ok(Some(needed)),
        (Type::LargeLong, Type::Double) => Err(Error::illegal(
            "the field cannot be widened for a fraction, since a [double] would round the large \
             integers that it holds",
        )),
        (Type::Double, Type::LargeLong) if !is_already_stored => Err(Error::illegal(
            "the field holds fractions, and a [double] would round this integer",
        )),
        _ => Ok(None),
    }
}

/// Returns the mapping's name for an inferred type, and its date format unless that is the default.
pub(super) fn declaration(field: &InferredField) -> (&'static str, Option<&str>) {
    match field.r#type() {
        Type::Text => ("text", None),
        Type::Long | Type::LargeLong => ("long", None),
        Type::Float => ("float", None),
        Type::Double => ("double", None),
        Type::Boolean => ("boolean", None),
        Type::Date => ("date", field.format.as_deref()),
        Type::SlashedDate => ("date", Some(date::SLASHED_FORMAT)),
        Type::Object | Type::Defined => ("object", None),
    }
}

/// The definition of a field of the type [`Type::Defined`].
pub(super) fn definition(field: &InferredField) -> Option<Map<String, Json>> {
    serde_json::from_slice(field.definition.as_ref().filter(|_| field.r#type() == Type::Defined)?)
        .ok()
}

/// The number of fields that come with an inferred field, such as the `.keyword` of a text.
pub(super) fn inner_node_count(field: &InferredField) -> usize {
    fn count(definition: &Map<String, Json>) -> usize {
        let inner =
            ["fields", "properties"].iter().filter_map(|key| definition.get(*key)?.as_object());
        inner.flat_map(Map::values).map(|it| 1 + it.as_object().map_or(0, count)).sum()
    }
    definition(field).map_or(usize::from(field.r#type() == Type::Text), |it| count(&it))
}

/// The field that gives a `constant_keyword` without a value the value of its first document.
pub(super) fn constant(path: &str, value: &str) -> InferredField {
    let definition = json!({ "type": CONSTANT_KEYWORD, "value": value }).to_string();
    InferredField { definition: Some(definition.into()), ..new_field(path, Type::Defined) }
}

impl Mapping {
    /// Adds or widens an inferred field. It has no effect on a path that conflicts with the
    /// mapping.
    pub fn add_inferred(&mut self, inferred: &InferredField) {
        self.inferred.push(inferred.clone());
        let path = inferred.path.as_str();
        let kind = inferred.r#type();
        if let Some(definition) = definition(inferred) {
            return self.add_defined(path, &definition);
        }
        let can_insert = match self.nodes.get(path) {
            // An import or a restore can supply any path, including an invalid one.
            None if path_error(path).is_some() => false,
            None if matches!(kind, Type::Object | Type::Defined) => {
                self.add_object(path);
                false
            }
            None => self.add_object(parent(path)).is_some(),
            Some(MappingNode::Field(existing)) => matches!(
                (existing.inferred, kind),
                (Some(Type::Long), Type::LargeLong)
                    | (Some(Type::Long | Type::LargeLong), Type::Double)
            ),
            Some(_) => false,
        };

        if can_insert {
            let (name, format) = declaration(inferred);
            let mut field = FieldMapping::new(
                name,
                FieldKind::from_name(name).expect("an inferred type is built in"),
            );
            field.nested_depth = self.nested_ancestors(path).count();
            // If a later release can no longer parse the format or build the default analyzer, the
            // field becomes unsearchable.
            field.indexing.is_searchable = field.set_defaults(&self.settings, &Map::new()).is_ok()
                && format.is_none_or(|it| field.set_date_format(it).is_ok());
            self.nodes.insert(
                path.into(),
                MappingNode::Field(FieldMapping { inferred: Some(kind), ..field }),
            );
        }

        // The `.keyword` is kept even if the field is declared later, because clients may rely on
        // it.
        if kind == Type::Text {
            self.add_keyword(path);
        }
    }

    fn add_defined(&mut self, path: &str, definition: &Map<String, Json>) {
        match self.nodes.get_mut(path) {
            Some(MappingNode::Field(field)) if field.type_name == CONSTANT_KEYWORD => {
                let value = definition.get("value").and_then(Json::as_str).map(str::to_owned);
                field.indexing.constant = field.indexing.constant.take().or(value);
            }
            Some(_) => {}
            None if path_error(path).is_some() => {}
            None => {
                if let Some((dynamic, _)) = self.add_object(parent(path)) {
                    parse::add_property(self, path, definition, dynamic);
                    // Even an invalid definition must leave a node, or it would be inferred for ever.
                    let unusable = FieldMapping::new(UNSEARCHABLE, FieldKind::Opaque);
                    self.nodes.entry(path.into()).or_insert(MappingNode::Field(unusable));
                }
            }
        }
    }

    /// Adds an object and its parents, where they are missing. Returns the object's `dynamic` and
    /// `follows_root`, or `None` if a field or a disabled object is in the way.
    fn add_object(&mut self, path: &str) -> Option<(DynamicMode, bool)> {
        match self.nodes.get(path) {
            Some(
                MappingNode::Field(_)
                | MappingNode::Alias(_)
                | MappingNode::Object { dynamic: DynamicMode::Disabled, .. },
            ) => None,
            Some(MappingNode::Object { dynamic, follows_root, .. }) => {
                Some((*dynamic, *follows_root))
            }
            None => {
                let (dynamic, follows_root) = self.add_object(parent(path))?;
                self.nodes.insert(
                    path.into(),
                    MappingNode::Object { dynamic, follows_root, nested: None },
                );
                Some((dynamic, follows_root))
            }
        }
    }

    fn add_keyword(&mut self, path: &str) {
        let keyword_path = format!("{path}.keyword");
        let node_id = self.nodes.len();
        if !self.nodes.contains_key(&keyword_path)
            && let Some(MappingNode::Field(text)) = self.nodes.get_mut(path)
            && text.type_name == "text"
            && !text.is_multi_field
        {
            text.multi_fields.push(node_id);
            let mut keyword = FieldMapping::new("keyword", FieldKind::KEYWORD);
            keyword.indexing.ignore_above = Some(KEYWORD_IGNORE_ABOVE);
            keyword.nested_depth = text.nested_depth;
            let keyword =
                FieldMapping { inferred: Some(Type::Text), is_multi_field: true, ..keyword };
            self.nodes.insert(keyword_path, MappingNode::Field(keyword));
        }
    }

    /// The inferred fields that are part of the mapping, each with its current type only.
    pub(super) fn current_inferred(&self) -> impl Iterator<Item = &InferredField> {
        let is_current = |entry: &&InferredField| match self.nodes.get(&entry.path) {
            Some(MappingNode::Field(field)) => {
                field.inferred.is_none_or(|kind| kind == entry.r#type())
            }
            Some(_) => matches!(entry.r#type(), Type::Object | Type::Defined),
            None => false,
        };
        self.inferred.iter().filter(is_current)
    }
}
