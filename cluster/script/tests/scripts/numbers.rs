//! Java's numeric types, and the few places where Pawl departs from them.

use crate::{assert_eval, assert_fails, assert_x, run, updated_source};

#[test]
fn operands_are_promoted_as_in_java() {
    assert_eval(
        "[9 / 2, 9 / 2L, 9 / 2f, -9 % 2, (byte) 100 + (byte) 100, (char) 'a' + 1]",
        "[4,4,4.5,-1,200,98]",
    );
    assert_eval(
        "[1 << 33, 1L << 33, 1 << 33L, -1 >>> 28, -1L >>> 60, ~5]",
        "[2,8589934592,2,15,15,-6]",
    );
    assert_eval(
        "[1 instanceof Long, 1L instanceof Long, 1f instanceof Double]",
        "[false,true,false]",
    );
    assert_eval(
        "[2 == 2L, [2].contains(2L), 0.1f == 0.1, 16777217 == 16777216f]",
        "[true,false,false,true]",
    );
}

#[test]
fn a_float_has_its_own_precision_and_digits() {
    let script = "ctx._source.pence = (int) (Float.parseFloat(ctx._source.fare) * 100)";
    assert_eq!(updated_source(script, r#"{"fare":"8.20"}"#, ""), r#"{"fare":"8.20","pence":820}"#);
    assert_eval("(int) (Double.parseDouble('8.20') * 100)", "819");
    assert_eval(
        "[0.1f + 0.2f, 0.1f + 0.0, 1f / 3, 1e10f, '' + 1.1f]",
        r#"[0.3,0.10000000149011612,0.33333334,1.0E10,"1.1"]"#,
    );
    assert_eval(
        "[Double.MIN_VALUE, Float.MIN_VALUE, 0.001, 1200.0, -0.0]",
        "[4.9E-324,1.4E-45,0.001,1200.0,-0.0]",
    );
}

#[test]
fn variables_arrays_parameters_and_results_convert() {
    assert_x("double d = 3; long l = 1; x = [d / 2, l << 40]", "[1.5,1099511627776]");
    assert_x("double[] a = new double[2]; a[1] = 9; x = [a[1] / 2, a]", "[4.5,[0.0,9.0]]");
    assert_x(
        "def a = new float[] {1}; a[0] /= 3; x = [a, a instanceof List]",
        "[[0.33333334],false]",
    );
    assert_x(
        "double third(double n) { n / 3 } float one() { 1 } x = [third(6), one() / 4]",
        "[2.0,0.25]",
    );
    assert_eval(
        "[new byte[] {1, 2}, [1].stream().mapToDouble(n -> n).max().orElse(0)]",
        r#"["AQI=",1.0]"#,
    );
    assert_fails("def a = new int[1]; a[0] = 'one'", "class_cast_exception");
}

#[test]
fn a_conditional_promotes_unless_a_type_is_expected() {
    assert_x("int n = 3; x = [(n > 0 ? n : 0.0) / 2, n > 0 ? n : 0.0]", "[1.5,3]");
    assert_x("def n = 3; x = (n > 0 ? n : 0.0) / 2", "1");
}

#[test]
fn a_char_is_a_number() {
    assert_x(
        "char c = 'b'.charAt(0); c++; x = [c - (char) 'a', c + 'd', c == 'c', c]",
        r#"[2,"cd",true,"c"]"#,
    );
    assert_x("def c = (char) 'a'; x = c == 'a'", "false");
    assert_eval("(int) '🚢'.charAt(1)", "56994");
    assert_fails("'' + '🚢'.charAt(1)", "illegal_argument_exception");
}

#[test]
fn max_min_and_abs_return_a_double_that_is_stored_as_an_integer() {
    let script = "def s = ctx._source; s.off = Math.abs(s.seen - s.due) / s.due";
    assert_eq!(
        updated_source(script, r#"{"seen":3,"due":4}"#, ""),
        r#"{"seen":3,"due":4,"off":0.25}"#
    );
    assert_eval(
        "[Math.max(1, 3), Math.min(1, 3) / 2, Math.abs(-3) + 1, '' + Math.max(1, 3)]",
        r#"[3,0.5,4.0,"3.0"]"#,
    );
    assert_eval("[Math.max(9007199254740993L, 0), Math.max(1, 3.0)]", "[9007199254740993,3.0]");
    assert_x("double d = Math.max(1, 3); x = [d, (double) Math.abs(2)]", "[3.0,2.0]");
    assert_eval("'abc'.substring(0, Math.min(2, 3))", r#""ab""#);
}

#[test]
fn an_integer_never_wraps() {
    assert_eval(
        "[Integer.MAX_VALUE + 1, (int) (Integer.MAX_VALUE + 1), Long.MIN_VALUE % -1]",
        "[2147483648,-2147483648,0]",
    );
    for script in [
        "int n = Integer.MAX_VALUE; n++",
        "byte n = 100; n *= 2",
        "def a = new int[] {65536}; a[0] *= a[0]",
        "Long.MAX_VALUE + 1",
        "Long.MIN_VALUE / -1",
        "-Long.MIN_VALUE",
        "Math.round(1e19)",
    ] {
        assert!(assert_fails(script, "arithmetic_exception").message.contains("overflow"));
    }
    assert_fails("Integer.parseInt('3000000000')", "number_format_exception");
}

#[test]
fn a_compound_assignment_keeps_the_type_unless_it_would_drop_a_fraction() {
    assert_x("x = 4; x += 0.5", "4.5");
    assert_x("x = 4; x *= 1.5", "6");
    assert_x("x = 1.5f; x += 0.1", "1.6");
    assert_x("long n = 4; n *= 1.5; x = n", "6");
    assert_fails("long n = 4; n += 0.5", "class_cast_exception");
    assert!(run("long n = 0.5", "{}", "").unwrap_err().message.contains("expected [long]"));
}

#[test]
fn only_integers_cannot_be_divided_by_zero() {
    for quotient in ["3 / 0", "3L % 0", "Math.floorMod(3, 0)"] {
        assert_fails(quotient, "arithmetic_exception");
    }
    assert_eval("[3.5 / 0 > 1e300, Double.isNaN(0.0 / 0)]", "[true,true]");
    assert!(
        assert_fails("ctx._source.mean = 3.5 / 0", "illegal_argument_exception")
            .message
            .contains("Infinity")
    );
}

#[test]
fn decimal_format_rounds_the_exact_value_half_to_even() {
    for (pattern, number, text) in [
        ("0.00", "7.1", "7.10"),
        ("0.00", "2.675", "2.67"),
        ("0.00", "0.125", "0.12"),
        ("#,##0.#", "-1234567", "-1,234,567"),
        ("#.00", "0.5", ".50"),
        ("0.0%", "0.256", "25.6%"),
        ("000;(000)", "-7", "(007)"),
    ] {
        assert_eval(
            &format!("new DecimalFormat('{pattern}').format({number})"),
            &format!("{text:?}"),
        );
    }
    for pattern in ["0.0E0", "¤0", "0#", "0.0.0", "0x0", ""] {
        let error =
            assert_fails(&format!("new DecimalFormat('{pattern}')"), "illegal_argument_exception");
        assert!(error.message.contains("number pattern"));
    }
}

#[test]
fn a_big_decimal_has_javas_scale_and_a_limit() {
    assert_eval(
        "[new BigDecimal('1200').stripTrailingZeros(), BigDecimal.valueOf(5), BigDecimal.TEN.pow(30).precision()]",
        "[1.2E+3,5.0,31]",
    );
    for script in [
        "BigDecimal.TEN.pow(2000000000)",
        "new BigDecimal('1e999999999')",
        "BigDecimal.ONE.setScale(Long.MIN_VALUE)",
        "def d = new BigDecimal('99'); while (true) { d = d.multiply(d) }",
    ] {
        assert_fails(script, "arithmetic_exception");
    }
}
