//! What a write does to a mapping, and what a mapping may ask for.

use pawl_proto::InferredField;
use serde_json::{Value as Json, json};

use super::{Candidate, Mapping, Settings};

/// An index that infers fields as a primary does.
struct Index {
    declared: Json,
    inferred: Vec<InferredField>,
    settings: Settings,
}

impl Index {
    fn new(declared: Json) -> Self {
        Self { declared, inferred: Vec::new(), settings: Settings::default() }
    }

    fn mapping(&self) -> Mapping {
        Mapping::new(self.declared.to_string().as_bytes(), &self.inferred, self.settings.clone())
    }

    fn replace(&mut self, previous: Option<&str>, source: &str) -> Result<(), String> {
        let (source, previous) = (source.as_bytes(), previous.map(str::as_bytes));
        let candidate = Candidate { doc_type: "_doc", source, previous };
        self.inferred.extend(self.mapping().check(candidate).map_err(|it| it.to_string())?);
        assert_eq!(self.mapping().check(candidate), Ok(Vec::new()), "one change is enough");
        Ok(())
    }

    fn write(&mut self, source: &str) -> Result<(), String> {
        self.replace(None, source)
    }

    fn field(&self, name: &str) -> Json {
        Json::from(self.mapping().definition().clone())["properties"][name].take()
    }
}

/// The type of a field after these values, and which of them were accepted.
fn after(values: &[&str]) -> (String, Vec<bool>) {
    let mut index = Index::new(json!({}));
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
        assert_eq!(after(&[value]), (expected.into(), vec![true]), "{value}");
    }
}

#[test]
fn a_value_that_does_not_fit_an_inferred_field_is_refused() {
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
        assert_eq!(after(&[first, second, first]).1, [true, false, true], "{first} {second}");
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
    ] {
        assert_eq!(after(&values), (kind.into(), accepted.into()), "{values:?}");
    }
    let mut declared = Index::new(json!({ "properties": { "a": { "type": "long" } } }));
    declared.write(r#"{"a":0.5}"#).unwrap();
    assert_eq!(declared.field("a")["type"], "long");
}

#[test]
fn a_refused_document_decides_no_type() {
    let mut index = Index::new(json!({}));
    index.settings.fields = 3;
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
fn a_stored_value_that_does_not_fit_may_stay() {
    let mut index = Index::new(json!({}));
    index.write(r#"{"a":1,"b":1}"#).unwrap();
    let stored = Some(r#"{"a":{"x":1, "y":"\u00e9"},"b":1}"#);
    index.replace(stored, r#"{"b":2,"a":{"y":"é","x":1}}"#).unwrap();
    index.replace(stored, r#"{"a":{"x":2,"y":"é"}}"#).unwrap_err();
    index.replace(stored, r#"{"b":{"x":1,"y":"é"}}"#).unwrap_err();
}

#[test]
fn an_index_can_set_the_defaults_of_its_fields() {
    let mut index =
        Index::new(json!({ "properties": { "b": { "type": "long", "ignore_malformed": false } } }));
    index.settings.set("mapping.ignore_malformed", "true").unwrap();
    index.write(r#"{"a":[1,"x"]}"#).unwrap();
    index.write(r#"{"b":"x"}"#).unwrap_err();
    index.settings.set("mapping.coerce", "false").unwrap();
    index.write(r#"{"b":"1"}"#).unwrap_err();
}

#[test]
fn a_mapping_can_name_its_own_date_formats() {
    let mut index = Index::new(json!({ "dynamic_date_formats": ["MM/dd/yyyy", "dd.MM.yyyy"] }));
    index.write(r#"{"a":"04.07.2031","b":"2031-07-04"}"#).unwrap();
    assert_eq!(index.field("a"), json!({ "type": "date", "format": "dd.MM.yyyy" }));
    assert_eq!(index.field("b")["type"], "text");
}

#[test]
fn a_strict_type_does_not_limit_the_fields_that_another_infers() {
    let mut index = Index::new(json!({ "one": { "dynamic": "strict" }, "_doc": {} }));
    index.write(r#"{"o":{"a":1}}"#).unwrap();
    index.write(r#"{"o":{"b":1}}"#).unwrap();
}

#[test]
fn an_unsearchable_field_stores_anything_and_refuses_searches() {
    let mut index = Index::new(json!({ "properties": {
        "place": { "type": "unsearchable", "reason": "it was a geo_point" },
        "blob": { "enabled": false },
    } }));
    index.write(r#"{"place":[{"lat":1},"x"],"place.lon":2}"#).unwrap();
    let mapping = index.mapping();
    assert_eq!((mapping.flaws(), &index.inferred[..]), (&[][..], &[][..]));
    assert_eq!(
        mapping.check_searchable("place.lat").unwrap_err().to_string(),
        "The field [place] cannot be searched: it was a geo_point"
    );
    assert_eq!(mapping.check_searchable("placebo"), Ok(()));
    assert_eq!(["blob.x", "blobs"].map(|it| mapping.disabled_object(it)), [Some("blob"), None]);
}

#[test]
fn an_option_that_would_not_have_its_effect_is_refused_and_leaves_a_stored_field_usable() {
    let nested = json!({ "b": { "type": "text", "fields": { "c": { "type": "keyword" } } } });
    for (field, named) in [
        (json!({ "type": "keyword", "norms": true }), "norms"),
        (json!({ "type": "keyword", "index_options": "freqs" }), "index_options"),
        (json!({ "type": "keyword", "index": "never" }), "index"),
        (json!({ "type": "string", "include_in_all": false }), "include_in_all"),
        (json!({ "type": "scaled_float" }), "scaling_factor"),
        (json!({ "type": "text", "fields": nested }), "a.b.c"),
    ] {
        let mapping = Index::new(json!({ "properties": { "a": field } })).mapping();
        let error = mapping.check_after(&Mapping::default()).unwrap_err().to_string();
        assert!(error.contains(&format!("[{named}]")), "{error}");
        assert!(mapping.field("a").unwrap().recipe.is_searchable, "{named}");
    }
    let text =
        |analyzer| json!({ "properties": { "a": { "type": "text", "analyzer": analyzer } } });
    let typed = Index::new(json!({ "one": text("simple"), "two": text("keyword") })).mapping();
    assert!(typed.flaws()[0].error.to_string().contains("another type"));
}
