//! The limits on source size, nesting, steps and memory.

use pawl_script::Script;
use pawl_script::limits::{MAX_DEPTH, MAX_MESSAGE_BYTES, MAX_SOURCE_BYTES, MAX_STEPS};

use crate::{assert_eval, assert_fails, assert_rejected, assert_x, input, run, updated_source};

/// A script prefix that assigns a 1 MiB string to `s`.
const BIG_STRING: &str = "def s = 'x'; for (int i = 0; i < 20; i++) s += s;";

fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn source_size_may_reach_the_limit_but_not_exceed_it() {
    assert!(Script::compile(&" ".repeat(MAX_SOURCE_BYTES)).is_ok());
    assert_rejected(&" ".repeat(MAX_SOURCE_BYTES + 1), "limit");
}

#[test]
fn long_flat_scripts_need_no_stack() {
    on_a_small_stack(|| {
        assert_eval(&format!("0{}", "+1".repeat(30_000)), "30000");
        assert_eval(&format!("'{}'.length()", r"a\\".repeat(20_000)), "40000");
        assert_x(&format!("{} x = 1", "if (false) {} else ".repeat(3_000)), "1");
        assert_x(&format!("{} x = 1", "/**/ ".repeat(12_000)), "1");
    });
}

#[test]
fn every_kind_of_nesting_runs_up_to_the_limit_and_is_rejected_beyond_it() {
    on_a_small_stack(|| {
        for (open, core, close) in [
            ("(", "1", ")"),
            ("[", "1", "]"),
            ("[1:", "1", "]"),
            ("{", "", "}"),
            ("!", "true", ""),
            ("(int)", "1", ""),
            ("a=", "1", ""),
            ("1+(", "1", ")"),
            ("true?1:", "1", ""),
            ("Math.abs(", "1", ")"),
            ("''.concat(", "''", ")"),
            ("if(true)", "1", ""),
            ("for(;;){", "return", "}"),
            ("do{", "", "}while(false)"),
            ("", "''", ".trim()"),
            ("", "ctx", "?.a"),
            ("", "1", " instanceof def"),
        ] {
            let nested = |depth| [&open.repeat(depth), core, &close.repeat(depth)].concat();
            let deepest = (1..=MAX_DEPTH).rfind(|depth| Script::compile(&nested(*depth)).is_ok());
            let deepest = deepest.unwrap();
            assert!(deepest >= MAX_DEPTH / 2 - 1, "{open}{close}: {deepest}");
            updated_source(&nested(deepest), "{}", "");
            assert_rejected(&nested(4_000), "nested deeper");
        }
    });
}

#[test]
fn a_result_may_be_nested_up_to_the_limit() {
    let wrap = |n| format!("for (int i = 0; i < {n}; i++) ctx._source.a = [ctx._source.a]");
    assert!(run(&wrap(MAX_DEPTH - 3), r#"{"a":[[]]}"#, "").is_ok());
    assert!(run(&wrap(MAX_DEPTH - 2), r#"{"a":[[]]}"#, "").is_err());
    assert!(run(&wrap(MAX_DEPTH - 1), "{}", "").is_ok());
    assert!(run(&wrap(MAX_DEPTH), "{}", "").is_err());
}

#[test]
fn a_cycle_may_exist_but_cannot_be_printed_or_compared() {
    let cycles = "def a = [:]; a.k = [a]; def b = [:]; b.k = [b];";
    assert_eq!(updated_source(cycles, "{}", ""), "{}");
    assert_fails(&format!("{cycles} a.toString()"), "illegal_argument_exception");
    assert_fails(&format!("{cycles} a == b"), "illegal_argument_exception");
}

#[test]
fn steps_are_added_also_when_a_run_fails() {
    let mut steps = 5;
    let error =
        Script::compile("for (;;);").unwrap().run(&input("{}", ""), &mut steps).unwrap_err();
    assert!(error.message.contains("steps"));
    assert_eq!(steps, 5 + MAX_STEPS);
}

#[test]
fn work_on_large_values_costs_steps_in_proportion() {
    for work in ["s.contains('y')", "s == s", "params[s]", "l.contains(1)", "l.remove(0)"] {
        let setup = "def l = [0]; for (int i = 0; i < 14; i++) l.addAll(l);";
        let script = format!("{BIG_STRING} {setup} for (int i = 0; i < 500; i++) {work}");
        assert!(assert_fails(&script, "painless_error").message.contains("steps"), "{work}");
    }
}

#[test]
fn growth_stops_at_the_memory_limit() {
    for growth in [
        "while (true) s += s",
        "def l = [s]; while (true) l.add(l.toString())",
        "s.replace('x', s)",
    ] {
        let error = assert_fails(&format!("{BIG_STRING} {growth}"), "painless_error");
        assert!(error.message.contains("memory"), "{growth}");
    }
}

#[test]
fn aliases_cannot_make_an_enormous_result() {
    assert_fails(
        "def a = []; for (int i = 0; i < 60; i++) a = [a, a]; ctx._source.a = a",
        "painless_error",
    );
}

#[test]
fn the_largest_document_can_be_updated() {
    let document = |n| format!(r#"{{"n":{n},"cargo":["{}"]}}"#, "c".repeat(16 << 20));
    assert!(updated_source("ctx._source.n++", &document(1), "") == document(2));
}

#[test]
fn a_long_message_is_truncated() {
    let error = assert_fails(&format!("{BIG_STRING} assert false, s"), "assertion_error");
    assert_eq!(error.message.len(), MAX_MESSAGE_BYTES);
}

#[test]
fn a_pattern_is_quoted_once_however_often_its_flag_is_given() {
    crate::assert_eval(&format!("'A (' ==~ /a (/ix{}", "l".repeat(100)), "true");
}
