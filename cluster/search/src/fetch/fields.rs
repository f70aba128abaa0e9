//! The `fields` of a hit, which the options `fields`, `docvalue_fields` and `stored_fields` ask for.

use serde_json::{Map, Value, json};

use super::document::{FieldValue, ParsedDocument};
use crate::date::DateFormat;
use crate::geo::GeoPoint;
use crate::json::{self, JsonOptions};
use crate::limits::{MAX_FETCHED_PATTERNS, TOTAL_FIELDS};
use crate::mapping::{
    FieldKind, FieldMapping, ID, IGNORED, INDEX, NumericKind, PRIMARY_TERM, ROUTING, SEQ_NO,
};
use crate::number_format::NumberFormat;
use crate::pattern::matches_pattern;
use crate::{Error, Mapping, Result, scalar};

const VERSION: &str = "_version";

/// The option that asks for a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retrieval {
    /// `fields`: the values in the order of the source.
    Fields,
    /// `docvalue_fields`: the values as a column has them, sorted.
    DocValues,
    /// `stored_fields`: like `fields`, for the fields with the option `store`.
    Stored,
}

#[derive(Clone, Debug)]
pub(super) struct FieldRequest {
    retrieval: Retrieval,
    pattern: String,
    format: Option<String>,
}

impl FieldRequest {
    pub fn parse_list(
        options: &mut JsonOptions<'_>,
        key: &str,
        retrieval: Retrieval,
    ) -> Result<Vec<Self>> {
        let listed = options.take(key).map(json::as_list).unwrap_or_default();
        if listed.len() > MAX_FETCHED_PATTERNS {
            return Err(Error::illegal(format!(
                "[{key}] may have at most {MAX_FETCHED_PATTERNS} entries"
            )));
        }
        let parse = |entry| {
            let mut options = JsonOptions::with_shorthand(key, "field", entry)?;
            let pattern = options.required_text("field")?.into();
            let format =
                options.text("format")?.filter(|it| it != "use_field_mapping").map(Into::into);
            options.allow_only("include_unmapped", &["false"])?;
            options.finish().map(|()| Self { retrieval, pattern, format })
        };
        listed.iter().map(parse).collect()
    }

    pub fn is_source(&self) -> bool {
        self.retrieval == Retrieval::Stored && self.pattern == "_source"
    }
}

enum ValueFormat {
    Default,
    Date(DateFormat),
    Number(NumberFormat),
    WellKnownText,
}

enum BoundField<'a> {
    Metadata(&'a str),
    Mapped {
        name: &'a str,
        node_id: usize,
        field: &'a FieldMapping,
        retrieval: Retrieval,
        format: ValueFormat,
    },
}

/// The requested fields of one index.
pub(super) struct FieldFetcher<'a>(Vec<BoundField<'a>>);

impl<'a> FieldFetcher<'a> {
    /// `scope` is the nested path of the hits.
    pub fn new(requests: &'a [FieldRequest], mapping: &'a Mapping, scope: &str) -> Result<Self> {
        let mut bound = Vec::new();
        let mut doc_value_count = 0;
        for FieldRequest { retrieval, pattern, format } in requests {
            let is_exact = !pattern.contains('*');
            let is_doc_value = *retrieval == Retrieval::DocValues;
            doc_value_count += usize::from(is_doc_value && is_exact);
            if [ID, INDEX, ROUTING, IGNORED, SEQ_NO, PRIMARY_TERM, VERSION]
                .contains(&pattern.as_str())
            {
                bound.extend(
                    (*retrieval != Retrieval::Stored).then_some(BoundField::Metadata(pattern)),
                );
                continue;
            }
            if is_exact {
                mapping.check_searchable(pattern).map_err(Error::into_strict)?;
            }
            if is_exact && is_doc_value {
                mapping.column_kind(mapping.resolve(pattern))?;
            }

            for (name, node_id, field) in
                mapping.named_fields().filter(|(name, ..)| matches_pattern(pattern, name))
            {
                let is_wanted = match retrieval {
                    Retrieval::Fields => true,
                    Retrieval::Stored => field.is_stored,
                    Retrieval::DocValues => {
                        mapping.nested_scope(mapping.path(node_id)) == scope
                            && !matches!(field.kind(), FieldKind::Text { .. } | FieldKind::Opaque)
                    }
                };
                if is_wanted {
                    doc_value_count += usize::from(is_doc_value && !is_exact);
                    let format = ValueFormat::new(format.as_deref(), name, field, *retrieval)?;
                    // Only `docvalue_fields` can ask for a field in several formats.
                    let is_replaced = |it: &BoundField<'_>| matches!(it, BoundField::Mapped { name: other, .. } if *other == name);
                    if !is_doc_value {
                        bound.retain(|it| !is_replaced(it));
                    }
                    bound.push(BoundField::Mapped {
                        name,
                        node_id,
                        field,
                        retrieval: *retrieval,
                        format,
                    });
                }
            }
            // Patterns that repeat could otherwise bind millions of fields.
            if bound.len() > 2 * TOTAL_FIELDS.max {
                break;
            }
        }
        check_doc_value_count(doc_value_count, mapping).map(|()| Self(bound))
    }

    pub fn node_ids(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|it| {
            if let BoundField::Mapped { node_id, .. } = it { Some(*node_id) } else { None }
        })
    }

    /// Returns the values of the fields inside a nested object, or in the entire document.
    pub fn fetch(
        &self,
        document: &ParsedDocument<'_>,
        object: Option<usize>,
        index: &str,
    ) -> Map<String, Value> {
        let stored = document.stored;
        let mut found = indexmap::IndexMap::<&str, Vec<Value>>::new();
        for bound in &self.0 {
            let (name, values) = match bound {
                BoundField::Metadata(name) => (
                    *name,
                    match *name {
                        ID => vec![stored.id.as_str().into()],
                        INDEX => vec![index.into()],
                        ROUTING => stored.routing.iter().map(|it| it.as_str().into()).collect(),
                        IGNORED => stored.ignored.iter().map(|it| it.as_str().into()).collect(),
                        SEQ_NO => vec![stored.seq_no.0.into()],
                        PRIMARY_TERM => vec![stored.term.0.into()],
                        _ => vec![stored.version.0.into()],
                    },
                ),
                BoundField::Mapped { name, node_id, field, retrieval, format } => {
                    let mut values: Vec<&FieldValue> = document.values(object, *node_id).collect();
                    if *retrieval == Retrieval::DocValues {
                        sort_as_column(&mut values);
                    }
                    (
                        *name,
                        values
                            .into_iter()
                            .map(|it| format.render(it, field.kind(), *retrieval))
                            .collect(),
                    )
                }
            };
            if !values.is_empty() {
                found.entry(name).or_default().extend(values);
            }
        }
        found.into_iter().map(|(name, values)| (name.into(), values.into())).collect()
    }
}

fn check_doc_value_count(count: usize, mapping: &Mapping) -> Result<()> {
    let limit = mapping.settings().max_docvalue_fields;
    if count > limit {
        return Err(Error::illegal(format!(
            "Trying to retrieve too many docvalue_fields. Must be less than or equal to: [{limit}] but was \
             [{count}]. This limit can be set by changing the [index.max_docvalue_fields_search] index level setting."
        )));
    }
    Ok(())
}

/// Sorts the values, and drops repeated terms.
fn sort_as_column(values: &mut Vec<&FieldValue>) {
    fn key(value: &FieldValue) -> (i64, &[u8]) {
        match value {
            FieldValue::Code(code) => (*code, &[]),
            FieldValue::Point(point) => (point.to_code(), &[]),
            FieldValue::Term(term, _) => (0, term),
            FieldValue::Text(text) => (0, text.as_bytes()),
        }
    }
    values.sort_by_key(|value| key(value));
    values.dedup_by(|one, other| matches!(one, FieldValue::Term(..)) && key(one) == key(other));
}

impl ValueFormat {
    fn new(
        format: Option<&str>,
        name: &str,
        field: &FieldMapping,
        retrieval: Retrieval,
    ) -> Result<Self> {
        match (format, field.kind()) {
            (None, _) => Ok(Self::Default),
            (Some(format), FieldKind::Number(kind)) if kind.date_format().is_some() => {
                DateFormat::new(format).map(Self::Date)
            }
            (Some(format), FieldKind::Number(kind))
                if retrieval == Retrieval::DocValues && !matches!(kind, NumericKind::Boolean) =>
            {
                NumberFormat::new(format).map(Self::Number)
            }
            (Some("geojson"), FieldKind::GeoPoint) if retrieval == Retrieval::Fields => {
                Ok(Self::Default)
            }
            (Some("wkt"), FieldKind::GeoPoint) if retrieval == Retrieval::Fields => {
                Ok(Self::WellKnownText)
            }
            _ => Err(Error::illegal(format!(
                "Field [{name}] of type [{}] doesn't support formats.",
                field.type_name
            ))),
        }
    }

    fn render(&self, value: &FieldValue, kind: &FieldKind, retrieval: Retrieval) -> Value {
        match (value, kind) {
            (FieldValue::Code(code), FieldKind::Number(numeric)) => {
                let format = if let Self::Date(format) = self { Some(format) } else { None };
                match numeric {
                    _ if let Some(date) = numeric.print_date(*code, format) => date.into(),
                    _ if let Self::Number(format) = self => {
                        format.print(numeric.to_real(*code)).into()
                    }
                    NumericKind::Boolean => (*code != 0).into(),
                    NumericKind::Float { bits: ..=32 } if retrieval != Retrieval::DocValues => {
                        scalar::widen_float(numeric.to_real(*code) as f32).into()
                    }
                    _ => kind.render(&numeric.decode(*code)),
                }
            }
            (FieldValue::Term(term, _), _) => kind.render(&scalar::bytes(term)),
            (FieldValue::Point(point), _) => match (self, retrieval) {
                (Self::WellKnownText, _) => {
                    format!("POINT ({:?} {:?})", point.lon, point.lat).into()
                }
                (_, Retrieval::Fields) => {
                    json!({ "type": "Point", "coordinates": [point.lon, point.lat] })
                }
                (_, Retrieval::Stored) => format!("{:?}, {:?}", point.lat, point.lon).into(),
                (_, Retrieval::DocValues) => {
                    let GeoPoint { lat, lon } = GeoPoint::from_code(point.to_code());
                    format!("{lat:?}, {lon:?}").into()
                }
            },
            _ => value.text().into(),
        }
    }
}
