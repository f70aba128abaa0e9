//! Tests type inference, the check of documents, and the validation of mappings.

use std::ops::ControlFlow;

use pawl_proto::InferredField;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value as Json, json};

use super::{CandidateDocument, Mapping, SearchSettings, WalkEvent};
use crate::date;

/// An index that infers fields as a primary does.
struct TestIndex {
    declared: Json,
    inferred: Vec<InferredField>,
    settings: SearchSettings,
}

impl TestIndex {
    fn new(declared: Json) -> Self {
        Self { declared, inferred: Vec::new(), settings: SearchSettings::default() }
    }

    fn mapping(&self) -> Mapping {
        Mapping::new(self.declared.to_string().as_bytes(), &self.inferred, self.settings.clone())
    }

    fn replace(&mut self, previous: Option<&str>, source: &str) -> Result<(), String> {
        let source = source.as_bytes();
        let previous = previous.map(str::as_bytes);
        let candidate = CandidateDocument { doc_type: "_doc", source, previous };
        self.inferred.extend(self.mapping().check(candidate).map_err(|it| it.to_string())?);
        assert_eq!(
            self.mapping().check(candidate),
            Ok(Vec::new()),
            "one mapping update must be enough"
        );
        Ok(())
    }

    fn write(&mut self, source: &str) -> Result<(), String> {
        self.replace(None, source)
    }

    fn field(&self, name: &str) -> Json {
        Json::from(self.mapping().definition())["properties"][name].take()
    }
}

/// Writes each value to one field, and returns its final type and which values were accepted.
fn type_after(values: &[&str]) -> (String, Vec<bool>) {
    let mut index = TestIndex::new(json!({}));
    let write = |value| index.write(&format!(r#"{{"a":{value}}}"#)).is_ok();
    let accepted = values.iter().map(write).collect();
    (index.field("a")["type"].as_str().unwrap_or("none").into(), accepted)
}

#[test]
fn a_first_value_gets_the_type_that_elasticsearch_gives_it() {
    for (value, expected) in [
        ("7", "long"),
        ("0.0", "float"),
        ("1e2", "float"),
        ("false", "boolean"),
        ("{}", "object"),
        (r#"[{"b":null}]"#, "object"),
        ("[]", "none"),
        ("null", "none"),
        (r#"[null,["x",1]]"#, "text"),
        (r#""12""#, "text"),
        (r#""2031""#, "text"),
        (r#""2031-07""#, "date"),
        (r#""2031-07-04T10:00:00+02:00""#, "date"),
        (r#""2031/07/04""#, "date"),
        (r#""2031-7-4""#, "text"),
        (r#""2031-07-04 10:00:00""#, "text"),
    ] {
        assert_eq!(type_after(&[value]), (expected.into(), vec![true]), "{value}");
    }
}

#[test]
fn a_value_incompatible_with_an_inferred_field_is_rejected() {
    for (first, second) in [
        ("1", r#""many""#),
        ("1", "true"),
        ("1", "1e30"),
        ("1", r#"{"b":1}"#),
        ("true", "1"),
        (r#""2031-07-04""#, r#""soon""#),
        (r#""x""#, "{}"),
        ("{}", "1"),
        (r#"{"b":1}"#, r#"[{"b":2},{"b":"x"}]"#),
    ] {
        assert_eq!(type_after(&[first, second, first]).1, [true, false, true], "{first} {second}");
    }
}

#[test]
fn a_fraction_widens_an_inferred_long_and_no_number_is_rounded() {
    let large = "9007199254740993";
    for (values, kind, accepted) in [
        (["20", "19.99", "3"], "double", [true; 3]),
        (["20", r#""19.99""#, "3"], "double", [true; 3]),
        (["[1,2.5]", "3", "4.5"], "double", [true; 3]),
        (["20", "20.0", "1e2"], "long", [true; 3]),
        (["20", "0.5", large], "double", [true, true, false]),
        (["20", large, "0.5"], "long", [true, true, false]),
        (["20", "9007199254740993.0", "-0.5"], "long", [true, true, false]),
        (["20", "4503599627370497.5", "3"], "double", [true; 3]),
    ] {
        assert_eq!(type_after(&values), (kind.into(), accepted.into()), "{values:?}");
    }
    let mut declared = TestIndex::new(json!({ "properties": { "a": { "type": "long" } } }));
    declared.write(r#"{"a":0.5}"#).unwrap();
    assert_eq!(declared.field("a")["type"], "long");
}

#[test]
fn an_integer_is_checked_against_the_range_of_its_type() {
    for (kind, max) in [("byte", 127_i64), ("short", 32_767), ("integer", 2_147_483_647)] {
        let mut index = TestIndex::new(json!({ "properties": { "a": { "type": kind } } }));
        let accepted =
            [max, max + 1].map(|value| index.write(&format!(r#"{{"a":{value}}}"#)).is_ok());
        assert_eq!(accepted, [true, false], "{kind}");
    }
}

#[test]
fn a_rejected_document_infers_no_type() {
    let mut index = TestIndex::new(json!({}));
    index.settings.max_total_fields = 3;
    for (source, cause) in [
        (r#"{"a":1,"b":[1,"x"]}"#, "[b] of type [long]"),
        (r#"{"a":1,"a.b":1}"#, "an object was not expected"),
        (r#"{"a":99999999999999999999}"#, "out of range"),
        (r#"{"a":1,"b":{"":1}}"#, "empty name"),
        (r#"{"a":1,"_id":1}"#, "metadata"),
        (r#"{"a":"x","b":"y"}"#, "total fields [3]"),
    ] {
        assert!(index.write(source).unwrap_err().contains(cause), "{source}");
    }
    index.write(r#"{"o":{"a":1,"b":2}}"#).unwrap();
    index.write(r#"{"o":{"a":0.5}}"#).unwrap();
    assert!(index.write(r#"{"c":1}"#).unwrap_err().contains("total fields [3]"));
}

#[test]
fn an_incompatible_value_is_accepted_if_already_stored() {
    let mut index = TestIndex::new(json!({}));
    index.write(r#"{"a":1,"b":1}"#).unwrap();
    let stored = Some(r#"{"a":{"x":1, "y":"\u00e9"},"b":1}"#);
    index.replace(stored, r#"{"b":2,"a":{"y":"é","x":1}}"#).unwrap();
    index.replace(stored, r#"{"a":{"x":2,"y":"é"}}"#).unwrap_err();
    index.replace(stored, r#"{"b":{"x":1,"y":"é"}}"#).unwrap_err();
}

#[test]
fn an_index_can_set_the_defaults_of_its_fields() {
    let mut index = TestIndex::new(
        json!({ "properties": { "b": { "type": "long", "ignore_malformed": false } } }),
    );
    index.settings.set("mapping.ignore_malformed", "true").unwrap();
    index.write(r#"{"a":[1,"x"]}"#).unwrap();
    index.write(r#"{"b":"x"}"#).unwrap_err();
    index.settings.set("mapping.coerce", "false").unwrap();
    index.write(r#"{"b":"1"}"#).unwrap_err();
}

#[test]
fn a_mapping_can_name_its_own_date_formats() {
    let mut index = TestIndex::new(json!({ "dynamic_date_formats": ["MM/dd/yyyy", "dd.MM.yyyy"] }));
    index.write(r#"{"a":"04.07.2031","b":"2031-07-04"}"#).unwrap();
    assert_eq!(index.field("a"), json!({ "type": "date", "format": "dd.MM.yyyy" }));
    assert_eq!(index.field("b")["type"], "text");
}

#[test]
fn each_type_infers_by_its_own_options() {
    let other = json!({ "dynamic": "strict", "dynamic_date_formats": "MM/dd/yyyy" });
    let mut index =
        TestIndex::new(json!({ "_doc": { "dynamic_date_formats": "dd/MM/yyyy" }, "other": other }));
    index.write(r#"{"at":"01/02/2031"}"#).unwrap();
    assert!(index.mapping().field("at").unwrap().date_formats().eq(["dd/MM/yyyy"]));
    for other in
        [json!({ "dynamic": "strict" }), json!({ "dynamic": false }), json!({ "enabled": false })]
    {
        let mut index = TestIndex::new(json!({ "other": other }));
        index.write(r#"{"o":{"a":1}}"#).unwrap();
        index.write(r#"{"o":{"b":1}}"#).unwrap();
        assert!(index.mapping().field("o.b").is_some());
        let candidate =
            CandidateDocument { doc_type: "other", source: br#"{"o":{"c":1}}"#, previous: None };
        assert_eq!(
            index.mapping().check(candidate).ok(),
            (other["dynamic"] != "strict").then(Vec::new)
        );
    }
}

#[test]
fn a_date_format_can_only_be_extended() {
    let mut index = TestIndex::new(json!({}));
    index.write(r#"{"at":"2031/07/04"}"#).unwrap();
    let before = index.mapping();
    index.declared = json!({ "properties": { "at": { "type": "date" } } });
    assert!(index.mapping().check_update(&before).unwrap_err().to_string().contains("must keep"));
    index.declared["properties"]["at"]["format"] =
        format!("{}||dd.MM.yy", date::SLASHED_FORMAT).into();
    assert_eq!(index.mapping().check_update(&before), Ok(()));
}

#[test]
fn two_writes_share_a_mapping_update_only_if_disjoint_and_within_the_field_limit() {
    let mut index = TestIndex::new(json!({}));
    index.settings.max_total_fields = 6;
    let mapping = index.mapping();
    let fields = |source: &str| {
        mapping
            .check(CandidateDocument {
                doc_type: "_doc",
                source: source.as_bytes(),
                previous: None,
            })
            .unwrap()
    };
    for (other, is_shared) in [
        (r#"{"o":{"b":1}}"#, true),
        (r#"{"o":{"a":"x"}}"#, false),
        (r#"{"o":1}"#, false),
        (r#"{"o":{"a":{"b":1}}}"#, false),
        (r#"{"b":"x","c":"x","d":1}"#, false),
    ] {
        assert_eq!(
            mapping.can_add_together(&fields(r#"{"o":{"a":1}}"#), &fields(other)),
            is_shared,
            "{other}"
        );
    }
}

/// Infers the fields of a stored document, and returns how many of its values are then indexed.
fn count_indexed(index: &mut TestIndex, source: &str) -> usize {
    loop {
        let (mut values, inferred_before) = (0, index.inferred.len());
        index.mapping().walk("_doc", source.as_bytes(), false, &mut |event| {
            match event {
                WalkEvent::NewField(field) => index.inferred.push(field),
                WalkEvent::Value { .. } => values += 1,
                _ => {}
            }
            ControlFlow::Continue(())
        });
        if index.inferred.len() == inferred_before {
            return values;
        }
    }
}

#[test]
fn stored_numbers_stay_searchable_when_new_ones_like_them_would_be_rejected() {
    for source in [
        r#"{"a":[1,1.5,9007199254740993]}"#,
        r#"{"a":[1,9007199254740993,1.5]}"#,
        r#"{"a":[1,"2",0.5]}"#,
    ] {
        let mut index = TestIndex::new(json!({}));
        index.settings.set("mapping.coerce", "false").unwrap();
        assert_eq!(
            (count_indexed(&mut index, source), index.field("a")["type"].clone()),
            (3, json!("double"))
        );
        index.write(source).unwrap_err();
    }
}

#[test]
fn an_unsearchable_field_stores_anything_and_rejects_searches() {
    let mut index = TestIndex::new(json!({ "properties": {
        "place": { "type": "unsearchable", "reason": "it was a geo_point" },
        "blob": { "enabled": false },
    } }));
    index.write(r#"{"place":[{"lat":1},"x"],"place.lon":2}"#).unwrap();
    let mapping = index.mapping();
    assert_eq!((mapping.problems(), &index.inferred[..]), (&[][..], &[][..]));
    assert_eq!(
        mapping.check_searchable("place.lat").unwrap_err().to_string(),
        "The field [place] cannot be searched: it was a geo_point"
    );
    assert_eq!(mapping.check_searchable("placebo"), Ok(()));
    assert_eq!(["blob.x", "blobs"].map(|it| mapping.disabled_object(it)), [Some("blob"), None]);
}

#[test]
fn an_unsupported_option_is_rejected_but_leaves_an_existing_field_usable() {
    let nested = json!({ "b": { "type": "text", "fields": { "c": { "type": "keyword" } } } });
    for (field, option) in [
        (json!({ "type": "keyword", "norms": true }), "norms"),
        (json!({ "type": "keyword", "index_options": "freqs" }), "index_options"),
        (json!({ "type": "keyword", "index": "never" }), "index"),
        (json!({ "type": "string", "include_in_all": false }), "include_in_all"),
        (json!({ "type": "text", "index": "not_analyzed" }), "index"),
        (json!({ "type": "scaled_float" }), "scaling_factor"),
        (json!({ "type": "text", "fields": nested }), "a.b.c"),
    ] {
        let mapping = TestIndex::new(json!({ "properties": { "a": field } })).mapping();
        let error = mapping.check_update(&Mapping::default()).unwrap_err().to_string();
        assert!(error.contains(&format!("[{option}]")), "{error}");
        assert!(mapping.field("a").unwrap().indexing.is_searchable, "{option}");
    }
    let text =
        |analyzer| json!({ "properties": { "a": { "type": "text", "analyzer": analyzer } } });
    let typed = TestIndex::new(json!({ "one": text("simple"), "two": text("keyword") })).mapping();
    assert!(typed.problems()[0].error.to_string().contains("another type"));
}

fn documents() -> impl Strategy<Value = Json> {
    let scalars = [
        json!(1),
        json!(0.5),
        json!(i64::MAX),
        json!("x"),
        json!("2031-07"),
        json!(true),
        Json::Null,
    ];
    let object = |values| {
        let name = select(vec!["a", "b", "a.b", "a.keyword", "b.", ""]);
        prop::collection::vec((name, values), 0..3).prop_map(Json::from_iter)
    };
    let value = select(scalars.to_vec()).prop_recursive(3, 8, 3, move |inner| {
        prop_oneof![object(inner.clone()), prop::collection::vec(inner, 0..3).prop_map(Json::from)]
    });
    object(value.boxed())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_accepted_document_is_fully_indexed_whatever_is_written_later(
        declared in select(vec![
            json!({}),
            json!({ "other": { "enabled": false } }),
            json!({ "properties": { "a": { "type": "text", "fields": { "b.a": { "type": "keyword" } } } } }),
            json!({ "properties": { "a": { "dynamic": "strict", "properties": { "b": { "dynamic": true } } } } }),
        ]),
        documents in prop::collection::vec(documents(), 1..8),
    ) {
        let mut index = TestIndex::new(declared);
        let sources = documents.iter().map(Json::to_string);
        let accepted: Vec<String> = sources.filter(|source| index.write(source).is_ok()).collect();
        for source in accepted {
            index.mapping().walk("_doc", source.as_bytes(), false, &mut |event| {
                assert!(matches!(event, WalkEvent::Value { .. }), "{event:?} in {source}");
                ControlFlow::Continue(())
            });
        }
    }
}
