//! Control flow, scopes and exceptions.

use crate::{assert_fails, assert_rejected, assert_x, updated_source};

#[test]
fn the_first_true_branch_runs() {
    assert_x("if (false) x = 1; else if (true) x = 2 else if (true) { x = 3 } else x = 4", "2");
    assert_x("if (false) { x = 1 }; else { x = 4 }", "4");
    assert_fails("if ('yes') {}", "class_cast_exception");
}

#[test]
fn loops_obey_break_and_continue() {
    assert_x(
        "x = []; for (int i = 0, j = 9; ; i++, j--) { if (i == 1) continue; if (i == 3) break; x.add(j) }",
        "[9,7]",
    );
    assert_x("x = 0; while (x < 5) x += 2", "6");
    assert_x("x = 0; do { x++ } while (false)", "1");
    assert_x(
        "x = ''; for (a in [1, 2]) for (String b : ['p', 'q']) { x += a + b; break }",
        r#""1p2p""#,
    );
    assert_x("x = ''; for (Map.Entry e : ['k': 3]) x += e.key + e.value", r#""k3""#);
    assert_rejected("if (true) break", "outside a loop");
}

#[test]
fn return_ends_the_script_from_any_depth() {
    let script =
        "for (i in [1, 2]) { while (true) { ctx._source.i = i; return } } ctx.op = 'delete'";
    assert_eq!(updated_source(script, "{}", ""), r#"{"i":1}"#);
}

#[test]
fn a_list_may_not_change_size_during_iteration() {
    assert_fails(
        "def a = [1, 2, 3]; for (i in a) a.remove(0)",
        "concurrent_modification_exception",
    );
}

#[test]
fn a_line_break_ends_a_statement_that_is_complete() {
    assert_x("x = 1 // one\n++x /* two\n */ x = x\n * 5", "10");
    assert_x("x = 1; if (false) return\nx = 2", "2");
    assert_rejected("def a = 1 def b = 2", "expected [;]");
}

#[test]
fn a_variable_lives_until_its_block_ends() {
    assert_x("{ int a = 7 } int a; boolean b; String c; x = [a, b, c]", "[0,false,null]");
    assert_x(
        "Map<String, List<int[]>> m = new HashMap<>(); String[] s = []; x = [m, s]",
        "[{},[]]",
    );
    assert_rejected("def a; { def a }", "already defined");
    assert_rejected("def params", "already defined");
}

#[test]
fn an_undeclared_name_is_a_parameter() {
    let script = "cars = cars + 1; ctx._source.new = cars";
    assert_eq!(updated_source(script, "{}", r#"{"cars":2}"#), r#"{"new":3}"#);
    assert_fails("ctx._source.n = bikes", "missing_property_exception");
}

#[test]
fn throw_and_assert_report_a_class_and_a_message() {
    let thrown =
        assert_fails("throw new NoSuchElementException('bay ' + 4)", "no_such_element_exception");
    assert_eq!(thrown.message, "bay 4");
    assert_eq!(
        assert_fails("assert true; assert 1 > 2 : 'full'", "assertion_error").message,
        "full"
    );
}

#[test]
fn unsupported_features_are_rejected_by_name() {
    for (script, name) in [
        ("new File('a')", "[File]"),
        ("Runtime.getRuntime()", "[Runtime]"),
        ("System.exit(0)", "[System.exit]"),
        ("''.getClass()", "[getClass]"),
        ("twice(1)", "unknown function [twice]"),
        (r"/(a)\1/", "backreferences"),
        ("[].add()", "unknown method [add]"),
    ] {
        assert_rejected(script, name);
    }
}
