//! What Elasticsearch 2's Groovy has and Painless lacks.

use pawl_script::{Input, Script, Verdict};

use crate::{fails, gives, input, leaves};

fn as_groovy(script: &str) -> String {
    let input = Input { groovy: true, ..input(r#"{"l":[1],"none":[],"zero":0}"#, "") };
    let script =
        Script::compile(&format!("def s = ctx._source; ctx._source = [x: {script}]")).unwrap();
    let Ok(Verdict::Index(json)) = script.run(&input, &mut 0) else { panic!("it runs") };
    String::from_utf8(json).unwrap()
}

#[test]
fn only_in_groovy_is_any_value_a_condition() {
    let script = "[s.l ? 1 : 0, s.none ? 1 : 0, !s.missing, s.zero ?: 7, '' || 'a']";
    assert_eq!(as_groovy(script), r#"{"x":[1,0,true,0,true]}"#);
    fails("[1] ? 1 : 0", "class_cast_exception");
}

#[test]
fn the_top_of_a_stack_is_at_the_back_only_in_groovy() {
    assert_eq!(as_groovy("[1, 2].pop()"), r#"{"x":2}"#);
    gives("[1, 2].pop()", "1");
}

#[test]
fn closures_take_it_and_can_change_variables_around_them() {
    gives("[1, 2, 3].findAll { it > 1 }.collect { n -> n * 2 }", "[4,6]");
    leaves("x = 0; [a: 1, b: 2].each { k, v -> x += v }", "3");
    leaves("x = []; ['p', 'q'].eachWithIndex { v, i -> x << v + i }", r#"["p0","q1"]"#);
    gives("[1, 2, 3].inject(10) { sum, n -> sum + n }", "16");
    gives("['bb', 'a'].sort { it.length() }", r#"["a","bb"]"#);
    gives("['a', 'b'].collectEntries { [(it): 1] }", r#"{"a":1,"b":1}"#);
    leaves("def twice = { it * 2 }; x = twice(4)", "8");
    leaves("x = [[id: 1], [id: 2]]; x.removeAll { it.id == 1 }", r#"[{"id":2}]"#);
}

#[test]
fn groovy_has_operators_of_its_own() {
    gives(
        "[2 ** 10, 1 <=> 2, 2 in [1, 2], '7' as int, (1..3), (1..<3)]",
        "[1024,-1,true,7,[1,2,3],[1,2]]",
    );
    gives("[[n: 1], [n: 2]]*.n", "[1,2]");
    gives("([1, 1, 2] + [3] - [2]).unique()", "[1,3]");
    gives("[a: 1] + [b: 2]", r#"{"a":1,"b":2}"#);
}

#[test]
fn a_switch_falls_through_until_it_breaks() {
    leaves(
        "x = []; switch (2) { case 1: x << 1; case 2: x << 2; case 3: x << 3; break; default: x << 4 }",
        "[2,3]",
    );
    leaves("switch ('z') { case 'a': x = 1; break; default: x = 0 }", "0");
}

#[test]
fn strings_take_patterns_as_text_too() {
    gives(
        r"['a1b22'.replaceAll('[0-9]+', '#'), 'a, b'.split(',\\s*'), 'ab'.matches('a.')]",
        r##"["a#b#",["a","b"],true]"##,
    );
    gives("['12'.toInteger(), 'a b'.tokenize(), '7'.padLeft(3, '0')]", r#"[12,["a","b"],"007"]"#);
}

#[test]
fn an_import_is_accepted_and_adds_no_class() {
    leaves("import java.util.*; import java.io.File\nx = new HashSet([1, 1])", "[1]");
    assert!(Script::compile("import java.io.File; new File('x')").is_err());
}
