//! Fuzz tests: any script returns an action or an error, and never panics.

use pawl_script::UpdateAction;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::run;

const OPERANDS: &str = "ctx._source ctx._source.l ctx._source.m ctx._source.big params.s null true \
    0 1 -1 64 0.5 1e308 Long.MIN_VALUE Long.MAX_VALUE Double.NaN '' 'é🚢' [] [:] [2,'a'] n \
    (v->v) ((a,b)->a) Math::max /(a)|é/ '%5.1f' Instant.EPOCH LocalDate.now() ChronoUnit.DAYS \
    ZoneOffset.UTC Duration.ZERO BigDecimal.TEN Set.of(1) Stream.of(1,2) (1..3)";
const OPERATORS: &str =
    "+ - * / % << >> >>> & | ^ && || ?: == != === < >= = += -= *= >>>= =~ ==~ <=> ** in ..";
const METHODS: &str = "add addAll remove removeAll get set put putAll subList substring charAt \
    indexOf replace splitOnToken compareTo sort join entrySet equals toString intValue \
    removeIf forEach collect findAll inject merge compute stream map filter sorted limit sum reduce \
    iterator next keySet values matcher group find replaceAll split format plus plusDays until with \
    truncatedTo atZone withYear setScale divide append insert take padLeft repeat flatten unique";
const FUNCTIONS: &str = "Math.abs Math.round Math.max Math.floorMod Math.floorDiv Long.valueOf \
    Collections.min Arrays.asList String.join (byte) (float) (char) - ~";
const OTHERS: &str = r#"( ) [ ] { } , ; . ?. ? : ++ -- ! if else for in do while break return def
    int List Map.Entry new HashMap throw assert instanceof try catch switch case -> :: as void ' " \ /* // 0x 09 1e é"#;

fn one_of(choices: &'static str) -> impl Strategy<Value = String> {
    select(choices.split_whitespace().collect::<Vec<_>>()).prop_map(String::from)
}

fn random_tokens() -> impl Strategy<Value = String> {
    let token = prop_oneof![one_of(OPERANDS), one_of(OPERATORS), one_of(METHODS), one_of(OTHERS)];
    let spaced = (token, select(&["", " ", "\n"][..])).prop_map(|(token, gap)| token + gap);
    prop::collection::vec(spaced, 0..12).prop_map(|tokens| tokens.concat())
}

/// Generates well-formed expressions. Random tokens rarely parse, so these exercise the evaluator.
fn expression() -> impl Strategy<Value = String> {
    one_of(OPERANDS).prop_recursive(2, 8, 3, |inner| {
        let args = prop::collection::vec(inner.clone(), 0..3).prop_map(|args| args.join(","));
        prop_oneof![
            (inner.clone(), one_of(OPERATORS), inner.clone())
                .prop_map(|(a, op, b)| format!("({a} {op} {b})")),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("{a}[{b}]")),
            (inner, one_of(METHODS), args.clone())
                .prop_map(|(a, m, args)| format!("{a}.{m}({args})")),
            (one_of(FUNCTIONS), args).prop_map(|(function, args)| format!("{function}({args})")),
        ]
    })
}

fn check(script: &str) {
    let source = r#"{"l":[1,[2.50]],"m":{"k":"v"},"big":99999999999999999999}"#;
    match run(script, source, r#"{"s":"a,b","n":3}"#) {
        Ok(UpdateAction::Index(json)) => {
            assert!(serde_json::from_slice::<serde_json::Value>(&json).unwrap().is_object());
        }
        Ok(UpdateAction::Delete | UpdateAction::Noop) => {}
        Err(error) => assert!(script.is_char_boundary(error.offset)),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_tokens_never_panic(script in random_tokens()) {
        check(&script);
    }

    #[test]
    fn ill_typed_expressions_never_panic(expression in expression()) {
        check(&format!("ctx._source.out = {expression}"));
    }
}
