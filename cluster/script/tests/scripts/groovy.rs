//! The features that Elasticsearch 2's Groovy has and Painless lacks.

use pawl_script::{Script, ScriptError, ScriptInput, UpdateAction};

use crate::{assert_eval, assert_fails, assert_x, input};

fn run_groovy(script: &str) -> Result<String, ScriptError> {
    let input =
        ScriptInput { groovy: true, ..input(r#"{"l":[1],"none":[],"zero":0}"#, r#"{"by":"kim"}"#) };
    let UpdateAction::Index(json) = Script::compile(script)?.run(&input, &mut 0)? else {
        panic!("{script}")
    };
    Ok(String::from_utf8(json).unwrap())
}

/// Checks that `script` leaves `json` in the variable `x`.
#[track_caller]
fn assert_groovy_x(script: &str, json: &str) {
    let stored = run_groovy(&format!("def s = ctx._source, x; {script}\nctx._source = [x: x]"));
    assert_eq!(stored, Ok(format!(r#"{{"x":{json}}}"#)), "{script}");
}

#[test]
fn only_in_groovy_is_any_value_a_condition() {
    let script = "[s.l ? 1 : 0, s.none ? 1 : 0, !s.missing, s.zero ?: 7, '' || 'a']";
    assert_groovy_x(&format!("x = {script}"), "[1,0,true,7,true]");
    assert_fails("[1] ? 1 : 0", "class_cast_exception");
}

#[test]
fn the_top_of_a_stack_is_at_the_back_only_in_groovy() {
    assert_groovy_x("x = [1, 2].pop()", "2");
    assert_eval("[1, 2].pop()", "1");
}

#[test]
fn closures_have_an_implicit_it_and_can_assign_captured_variables() {
    assert_eval("[1, 2, 3].findAll { it > 1 }.collect { n -> n * 2 }", "[4,6]");
    assert_x("x = 0; [a: 1, b: 2].each { k, v -> x += v }", "3");
    assert_x("x = []; ['p', 'q'].eachWithIndex { v, i -> x << v + i }", r#"["p0","q1"]"#);
    assert_eval("[1, 2, 3].inject(10) { sum, n -> sum + n }", "16");
    assert_eval("['bb', 'a'].sort { it.length() }", r#"["a","bb"]"#);
    assert_eval("['a', 'b'].collectEntries { [(it): 1] }", r#"{"a":1,"b":1}"#);
    assert_x("def twice = { it * 2 }; x = twice(4)", "8");
    assert_x("x = [[id: 1], [id: 2]]; x.removeAll { it.id == 1 }", r#"[{"id":2}]"#);
}

#[test]
fn groovy_has_operators_of_its_own() {
    assert_eval(
        "[2 ** 10, 1 <=> 2, 2 in [1, 2], '7' as int, (1..3), (1..<3)]",
        "[1024,-1,true,7,[1,2,3],[1,2]]",
    );
    assert_eval("[[n: 1], [n: 2]]*.n", "[1,2]");
    assert_eval("([1, 1, 2] + [3] - [2]).unique()", "[1,3]");
    assert_eval("[a: 1] + [b: 2]", r#"{"a":1,"b":2}"#);
}

#[test]
fn a_switch_falls_through_until_it_breaks() {
    assert_x(
        "x = []; switch (2) { case 1: x << 1; case 2: x << 2; case 3: x << 3; break; default: x << 4 }",
        "[2,3]",
    );
    assert_x("switch ('z') { case 'a': x = 1; break; default: x = 0 }", "0");
}

#[test]
fn string_methods_accept_patterns_as_strings() {
    assert_eval(
        r"['a1b22'.replaceAll('[0-9]+', '#'), 'a, b'.split(',\\s*'), 'ab'.matches('a.')]",
        r##"["a#b#",["a","b"],true]"##,
    );
    assert_eval(
        "['12'.toInteger(), 'a b'.tokenize(), '7'.padLeft(3, '0')]",
        r#"[12,["a","b"],"007"]"#,
    );
}

#[test]
fn an_import_is_accepted_and_adds_no_class() {
    assert_x("import java.util.*; import java.io.File\nx = new HashSet([1, 1])", "[1]");
    assert!(Script::compile("import java.io.File; new File('x')").is_err());
}

#[test]
fn only_groovy_interpolates() {
    assert_groovy_x(
        r#"x = "to-${by}, $by.empty. ${s["l"][0] + 1} \$9 ${"<$s.zero>"}""#,
        r#""to-kim, false. 2 $9 <0>""#,
    );
    assert_groovy_x(
        r#"x = ['${by}', """say "$by"!""", "${[k: [:]]}", /a\d$by/]"#,
        r#"["${by}","say \"kim\"!","[k:[:]]","a\\dkim"]"#,
    );
    assert_groovy_x(r#"x = [:]; x."n_$by" = 1"#, r#"{"n_kim":1}"#);
    assert_eval(r#""${by} costs $5 ${""#, r#""${by} costs $5 ${""#);
}

#[test]
fn an_error_in_an_interpolation_points_at_its_cause() {
    let broken = run_groovy(r#"ctx._source.a = "é ${1 +} b""#).unwrap_err();
    assert_eq!((broken.phase, broken.offset), (pawl_script::Phase::Compile, 25));
    assert_eq!(run_groovy(r#""a $nobody""#).unwrap_err().class, "missing_property_exception");
    let nested = format!("{}1{}", "\"${".repeat(2_000), "}\"".repeat(2_000));
    assert!(run_groovy(&nested).is_err());
}

#[test]
fn elvis_replaces_what_is_false_only_in_groovy() {
    assert_groovy_x(
        "x = [s.zero ?: 3, s.none ?: 'none', '' ?: 1, s.l ?: 2, 6 ?: false ? 1 : 2]",
        r#"[3,"none",1,[1],6]"#,
    );
    assert_eval("[0 ?: 3, '' ?: 1]", r#"[0,""]"#);
}

#[test]
fn groovy_divides_integers_as_decimals() {
    assert_groovy_x(
        "x = [9 / 2, 8 / 2, 2 / 3, 1 / 3 * 3, 9.intdiv(2), 0.1 + 0.2]",
        "[4.5,4,0.6666666667,0.9999999999,4,0.30000000000000004]",
    );
    assert_groovy_x(
        "int half = 9 / 2; x = [half, Math.round(9 / 2), Math.max(9, 2) / 2, 0.5f * 3]",
        "[4,5,4.5,1.5]",
    );
    assert_groovy_x("x = [-2 ** 2, 2.0 ** 3, 2 ** -1]", "[-4,8,0.5]");
    assert_eq!(run_groovy("int n = 10; n += 0.75").unwrap_err().class, "class_cast_exception");
}

#[test]
fn groovy_reads_some_syntax_differently() {
    assert_groovy_x("def k = 'v'; x = [k: 1, (k): 2]", r#"{"k":1,"v":2}"#);
    assert_groovy_x("x = 5\n-1", "5");
    assert_groovy_x("x = (5\n-1)", "4");
    assert_groovy_x(
        "x = [s.l + 'a', s.l[4], s.l == [1.0], null < 0]",
        r#"[[1,"a"],null,true,true]"#,
    );
}
