//! The library's methods on strings, collections, numbers and regular expressions.

use crate::{assert_eval, assert_fails, assert_x};

#[test]
fn strings_count_utf16_units() {
    assert_eval("['a🚢b'.length(), 'a🚢b'.indexOf('b'), 'a🚢b'.substring(1, 3)]", r#"[4,3,"🚢"]"#);
    assert_eval(
        "['abab'.indexOf('a', 1), 'abab'.lastIndexOf('b'), 'ab'.indexOf('a', 9)]",
        "[2,3,-1]",
    );
    for cut in ["'🚢'.substring(1)", "'ab'.substring(2, 1)", "'ab'.charAt(2)", "'ab'.charAt(-1)"]
    {
        assert_fails(cut, "string_index_out_of_bounds_exception");
    }
}

#[test]
fn strings_can_be_searched_cut_and_rebuilt() {
    assert_eval("' Pier-9 '.trim().toUpperCase().replace('-', '::').concat('!')", r#""PIER::9!""#);
    assert_eval(
        "['p;q;'.splitOnToken(';'), 'p;q;r'.splitOnToken(';', 2)]",
        r#"[["p","q",""],["p","q;r"]]"#,
    );
    assert_eval(
        "['c'.compareTo('a'), 'a'.compareTo('abc'), 'Q'.equalsIgnoreCase('q')]",
        "[2,-2,true]",
    );
    assert_eval("String.join('/', ['n', 2]) + String.valueOf(null)", r#""n/2null""#);
}

#[test]
fn lists_change_in_place_and_through_aliases() {
    assert_x(
        "x = [4]; def y = x; y.add(0, 3); y.addAll(y); y.set(1, 'k'); y.remove(0)",
        r#"["k",3,4]"#,
    );
    assert_x("x = [1, 'k', 2, 3]; x.remove('k'); x.removeAll([2]); x.retainAll([3, 9])", "[3]");
    assert_x("def a = [1]; x = new ArrayList(a); a.clear()", "[1]");
    assert_eval(
        "[[7, 8, 7].lastIndexOf(7), [7].indexOf(8), [7, 8].containsAll([8])]",
        "[2,-1,true]",
    );
    for access in ["[1].get(-1)", "[1][1]", "[1][-2]", "[1].add(2, 0)", "[1].subList(1, 0)"] {
        assert_fails(access, "index_out_of_bounds_exception");
    }
}

#[test]
fn only_numbers_or_only_strings_can_be_sorted() {
    assert_x("x = [3, 0.5, -2]; x.sort(null); Collections.reverse(x)", "[3,0.5,-2]");
    assert_eval("[Collections.max(['b', 'c', 'a']), Collections.min([4, 2.5])]", r#"["c",2.5]"#);
    assert_fails("Collections.sort([1, 2, 'three'])", "class_cast_exception");
}

#[test]
fn maps_keep_the_order_of_insertion() {
    assert_x(
        "x = ['c': 1, 'a': 2, 'b': 3]; x.remove('c'); x.put('a', 4); x.putIfAbsent('b', 5); x.c = 6",
        r#"{"a":4,"b":3,"c":6}"#,
    );
    assert_x(
        "def m = ['z': null]; x = [m.getOrDefault('z', 1), m.containsKey('z'), m[null], m.keySet()]",
        r#"[null,true,null,["z"]]"#,
    );
    assert_x(
        "x = ['p': 1, 'q': 2]; for (e in x.entrySet()) e.setValue(e.getValue() * 3)",
        r#"{"p":3,"q":6}"#,
    );
}

#[test]
fn a_view_writes_through_or_fails() {
    assert_x("x = ['j': 1, 'k': 2]; x.keySet().remove('k')", r#"{"j":1}"#);
    assert_x("x = [1, 2, 3]; x.subList(0, 2).clear()", "[3]");
    assert_fails("['k': 1].keySet().add('j')", "unsupported_operation_exception");
    assert_fails(
        "def a = [1, 2], b = a.subList(0, 2); a.clear(); b[0]",
        "concurrent_modification_exception",
    );
}

#[test]
fn math_keeps_integers_integral() {
    assert_eval("[Math.min(4, 9), Math.min(4, 9.5), Math.abs(-3), Math.sqrt(9)]", "[4,4.0,3,3.0]");
    assert_eval(
        "[Math.round(-2.5), Math.round(2.5), Math.floorDiv(-7, 2), Math.floorMod(-7, 2)]",
        "[-2,3,-4,1]",
    );
}

#[test]
fn numbers_are_parsed_strictly() {
    assert_eval("[Long.parseLong('-12'), Double.valueOf('1e2'), 7.9.intValue()]", "[-12,100.0,7]");
    assert_fails("Integer.parseInt('1.5')", "number_format_exception");
    assert_fails("Double.parseDouble('inf')", "number_format_exception");
}

#[test]
fn a_method_needs_a_receiver_that_has_it() {
    assert_fails("[:].trim()", "illegal_argument_exception");
    assert_fails("params.no.size()", "null_pointer_exception");
}

#[test]
fn patterns_treat_line_ends_and_case_as_java_does() {
    assert_eval(r"/(\d)$/.matcher('a1\n').replaceAll('<$1>')", r#""a<1>\n""#);
    assert_eval(r"/.+/.matcher('ab\r\n').replaceAll('_')", r#""_\r\n""#);
    assert_eval("['ÉA' ==~ /éa/i, 'éA' ==~ /éa/i, 'ÉA' ==~ /éa/iu]", "[false,true,true]");
    assert_eval(r"/^/m.matcher('a\nb\n').replaceAll('>')", r#"">a\n>b\n""#);
    assert_eval(r"/.+/.matcher('a\u2028b').replaceAll('_').length()", "3");
    assert_eval(
        r"['\u0085\n' ==~ /../s, '\u0085x' ==~ /(?s:.)./, 'x\u0085' ==~ /(?s:.)./]",
        "[true,true,false]",
    );
    assert_eval(r"'a\u2029' =~ /a$/", "true");
    assert_fails(r"'a\u2028b' =~ /^b/m", "illegal_argument_exception");
    assert_eval("/a.b/is.pattern()", r#""a.b""#);
    crate::assert_rejected("/[[:alpha:]]/", "Alpha");
    crate::assert_rejected("/a*+a/", "possessive");
    crate::assert_rejected("/[à-ý]/i", "add the flag [u]");
}

#[test]
fn empty_on_a_map_is_its_getter() {
    assert_eval("[[:].empty, ['empty': 7].empty, ['empty': 7]['empty']]", "[true,false,7]");
}

#[test]
fn catch_handles_only_what_java_would_throw() {
    let guarded = |code| format!("try {{ {code} }} catch (Exception e) {{ x = 'caught' }}");
    for (code, class) in [
        ("x = Long.MAX_VALUE + 1", "arithmetic_exception"),
        ("int n = 2000000000; n += n", "arithmetic_exception"),
        ("int n = 10; n += 0.75", "class_cast_exception"),
        ("x = '😀'.substring(1)", "string_index_out_of_bounds_exception"),
        ("x = String.format('%tF', new def[] {1L})", "illegal_argument_exception"),
        ("x = new DecimalFormat('0E0').format(1)", "illegal_argument_exception"),
        ("x = 'ab'.replaceAll('(?<=a)b', '')", "pattern_syntax_exception"),
    ] {
        assert_fails(&format!("def x; {}", guarded(code)), class);
    }
    for code in [
        "Math.addExact(Long.MAX_VALUE, 1)",
        "Math.toIntExact(1L << 40)",
        "'a'.substring(2)",
        "def d = 1.5; int n = d",
    ] {
        assert_x(&guarded(code), r#""caught""#);
    }
}

#[test]
fn instanceof_rejects_classes_that_are_indistinguishable_at_run_time() {
    crate::assert_rejected("[] instanceof LinkedList", "test for [List]");
    crate::assert_rejected("'a' instanceof UUID", "test for [String]");
}

#[test]
fn a_lambda_captures_variables_by_value() {
    let script = "def s = [1, 2, 3].stream(); for (n in [1, 3]) { s = s.filter(v -> v != n) }";
    crate::assert_x(&format!("{script} x = s.toList()"), "[2]");
}
