//! The keys of maps and sets, and their order.

use crate::{assert_eval, assert_fails, assert_x, updated_source};

#[test]
fn a_key_keeps_its_type() {
    let script = "Map m = [:]; for (def stop : ctx._source.remove('stops')) { m[stop.pier] = 1 }
        ctx._source.piers = new ArrayList(m.keySet())";
    assert_eq!(
        updated_source(script, r#"{"stops":[{"pier":4},{"pier":4}]}"#, ""),
        r#"{"piers":[4]}"#
    );
    assert_x("def m = [4: 'a']; x = [m[4], m['4'], m[4L], m[4.0]]", r#"["a",null,null,null]"#);
    assert_x(
        "def m = [:]; m[[1, 'a']] = 2; m[null] = 3; x = [m[[1, 'a']], m[[1]], m[null]]",
        "[2,null,3]",
    );
    assert_eval("new ArrayList(new TreeMap([10: 0, 9: 0]).keySet())", "[9,10]");
    assert_eval("new HashSet([['a': 1, 'b': 2], ['b': 2, 'a': 1], ['a': 1]]).size()", "2");
}

#[test]
fn keys_are_stored_as_text_unless_that_would_lose_a_field() {
    assert_eval("[4: 'a', true: 'b']", r#"{"4":"a","true":"b"}"#);
    for map in ["[4: 1, '4': 2]", "[4: 1, 4L: 2]", "[null: 1]", "[[1]: 1]"] {
        assert!(
            assert_fails(&format!("ctx._source.m = {map}"), "illegal_argument_exception")
                .message
                .contains("key")
        );
    }
}

#[test]
fn hash_tables_iterate_in_java_order_but_are_stored_in_insertion_order() {
    assert_eval("new HashSet(['pear', 'fig', 'apple'])", r#"["apple","pear","fig"]"#);
    assert_eval("new LinkedHashSet(['pear', 'fig', 'apple'])", r#"["pear","fig","apple"]"#);
    assert_x(
        "def m = ['z': 1, 'a': 2]; x = [m, m.keySet(), '' + m]",
        r#"[{"z":1,"a":2},["a","z"],"{a=2, z=1}"]"#,
    );
    // 1 and 17 share a bucket, and `merge` adds to its front.
    assert_x(
        "def m = [1: 0]; m.merge(17, 0, Integer::sum); m[33] = 0; x = m.keySet()",
        "[17,1,33]",
    );
}

#[test]
fn a_fetched_document_keeps_its_order_and_parameters_do_not() {
    let (script, json) =
        ("ctx._source = ['x': [ctx._source.keySet(), params.keySet()]]", r#"{"z":1,"a":2}"#);
    assert_eq!(updated_source(script, json, json), r#"{"x":[["z","a"],["a","z"]]}"#);
}

#[test]
fn a_key_that_refers_to_its_own_map_cannot_exhaust_the_stack() {
    assert_x(
        "def m = ['a': 1]; m[m.values().subList(0, 1)] = 2; m[m.values()] = 3; x = m.values().sum()",
        "6.0",
    );
    assert_fails("def m = ['a': 1]; m[m] = 2; m.keySet().toList()", "illegal_argument_exception");
}
