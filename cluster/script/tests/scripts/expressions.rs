//! Literals, operators and assignments.

use crate::{assert_eval, assert_fails, assert_rejected, assert_x};

#[test]
fn literals_are_read_as_in_java() {
    assert_eval(
        "[0x1F, 017, 9L, 2f, 2.5e-1, -9223372036854775808]",
        "[31,15,9,2.0,0.25,-9223372036854775808]",
    );
    assert_eval(
        r#"['it\'s', "a\tb", '\ud83d\udea2', 'é', '//']"#,
        r#"["it's","a\tb","🚢","é","//"]"#,
    );
    assert_x("def k = 'v'; x = [k: 1, bare: [:], 7: [],]", r#"{"v":1,"bare":{},"7":[]}"#);
    assert_rejected("def x = 9223372036854775808", "64-bit");
    assert_rejected(r"def x = '\q'", "invalid escape");
    assert_rejected("def x = 'open", "never closed");
    assert_rejected("/* open", "never closed");
}

#[test]
fn operators_bind_as_in_java() {
    assert_eval(
        "[2 + 3 * 4, 20 - 6 - 4, (2 + 3) * 4, 1 << 2 + 1, 6 & 3 | 8 ^ 1]",
        "[14,10,20,8,11]",
    );
    assert_eval(
        "[true || false && false, 1 < 2 == true, 1 + 1 instanceof int && !false]",
        "[true,true,true]",
    );
    assert_eval("false ? 1 : true ? 2 : 3", "2");
    assert_x("def y; x = y = 4", "4");
}

#[test]
fn logical_operators_short_circuit() {
    assert_eval(
        "[false && 1 / 0 == 0, true || 1 / 0 == 0, 0 ?: 1 / 0, null ?: 8]",
        "[false,true,0,8]",
    );
    assert_eval("[params.no?.field, params.no?.get(1 / 0)]", "[null,null]");
}

#[test]
fn casts_narrow_as_in_java() {
    assert_eval(
        "[(int) -2.9, (byte) 200, (int) 1e30, (long) 1e10, (float) 0.1]",
        "[-2,-56,2147483647,10000000000,0.1]",
    );
    assert_fails("(String) 5", "class_cast_exception");
    assert_fails("(int) params.no", "null_pointer_exception");
}

#[test]
fn equality_is_by_content_and_identity_is_not() {
    assert_eval(
        "[2 == 2.0, [2] == [2.0], ['a': 1, 'b': 2] == ['b': 2, 'a': 1]]",
        "[true,false,true]",
    );
    assert_x("def a = []; x = [a === a, a === [], a !== [], 'ab' < 'b']", "[true,false,true,true]");
}

#[test]
fn concatenation_prints_values_as_java_does() {
    assert_eval(
        "1 + 2 + '|' + 1e7 + '|' + 0.00025 + '|' + ['k': [null, 3.0]]",
        r#""3|1.0E7|2.5E-4|{k=[null, 3.0]}""#,
    );
}

#[test]
fn the_target_of_an_assignment_is_evaluated_once() {
    assert_x(
        "def a = [5, 5]; int i = 0; a[i++] += 2; x = [a[-1]--, --a[1], a, i]",
        "[5,3,[7,3],1]",
    );
    assert_rejected("1 = 2", "to assign to");
    assert_rejected("ctx = [:]", "to assign to");
    assert_rejected("ctx?.op = 'noop'", "[?.]");
}

#[test]
fn adding_to_a_list_creates_a_new_list() {
    assert_x(
        "def a = [1]; def b = a; b += 'p'; b += [2, 1]; b -= 1; x = [a, b]",
        r#"[[1],["p",2]]"#,
    );
}

#[test]
fn an_error_points_at_its_cause() {
    assert_eq!(assert_fails("def a = 1; a = 2 + a / 0", "arithmetic_exception").offset, 21);
    assert_eq!(assert_fails("ctx._source.deck.bay = 1; ", "null_pointer_exception").offset, 21);
    assert_eq!(pawl_script::Script::compile("'é' + é").unwrap_err().offset, 7);
}
