//! Runs arbitrary text as a script. It may be rejected or fail, but it must not panic, and any
//! document that it produces must be valid JSON.
#![no_main]

use pawl_cluster::script::{Script, ScriptInput, UpdateAction};

const DOCUMENT: &[u8] = br#"{"n":3,"price":12.5,"name":"Harbour Lamp","tags":["new","sale"],
    "nums":[3,1,4],"who":{"name":"Ada"},"stock":{"red":2},"at":"2024-01-31T22:15:00Z",
    "lines":[{"sku":"b","qty":1,"cost":2.5}],"big":99999999999999999999}"#;

libfuzzer_sys::fuzz_target!(|source: &str| {
    let input = ScriptInput {
        source: DOCUMENT,
        params: br#"{"sku":"a","more":["sea"],"restock":{"red":1},"doc":{},"x":0}"#,
        index: "shop",
        doc_type: "_doc",
        id: "1",
        routing: None,
        version: Some(1),
        now_ms: 1,
        creating: false,
        groovy: source.len().is_multiple_of(2),
        by_query: false,
        seed: [1; 32],
    };
    match Script::compile(source).and_then(|script| script.run(&input, &mut 0)) {
        Ok(UpdateAction::Index(json)) => {
            serde_json::from_slice::<&serde_json::value::RawValue>(&json).expect("valid JSON");
        }
        Ok(UpdateAction::Delete | UpdateAction::Noop) => {}
        Err(error) => assert!(source.is_char_boundary(error.offset)),
    }
});
