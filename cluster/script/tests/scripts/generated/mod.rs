//! Differential tests: generated scripts must give the same results in Pawl as in a reference
//! implementation, which is OpenSearch for Painless, and Groovy 2.4 for Groovy.
//!
//! ```sh
//! OPENSEARCH=http://localhost:9200 cargo test -p pawl-script with_opensearch -- --ignored --nocapture
//! GROOVY_JAR=groovy-all-2.4.21.jar cargo test -p pawl-script with_groovy -- --ignored --nocapture
//! ```
//!
//! `SEED` and `CASES` select the scripts. With `RECORD=1`, the results replace the recorded sample,
//! which an ordinary test run replays without a reference implementation.
//!
//! `generator.rs` generates the scripts, `reference.rs` runs them on the reference implementation,
//! and `case.rs` runs them on Pawl and classifies any difference.

mod case;
mod generator;
mod reference;

use std::collections::BTreeMap;
use std::env;

use case::{Agreement, Case, CaseResult};
use generator::Generator;

fn env_or(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Prints the number of cases in each category of agreement, and fails on an unexplained
/// difference.
fn check(results: &[(Case, CaseResult)]) {
    let mut counts = BTreeMap::new();
    for (case, expected) in results {
        let agreement = case.compare(expected);
        *counts.entry(agreement).or_insert(0) += 1;
        if agreement >= Agreement::OnlyPawlRunsIt {
            println!(
                "{agreement:?}: {}\n  reference: {expected:?}\n  Pawl: {:?}",
                case.body(),
                case.run()
            );
        }
    }
    println!("{counts:#?}");
    assert_eq!(counts.get(&Agreement::Different), None);
    assert!(
        counts.get(&Agreement::Same) > Some(&(results.len() * 3 / 4)),
        "too few cases compare a value"
    );
}

fn compare(groovy: bool, sample: &str, run_reference: impl Fn(&[Case]) -> Vec<CaseResult>) {
    let mut generator = Generator::new(env_or("SEED", 1), groovy);
    let cases: Vec<Case> = (0..env_or("CASES", 5_000)).map(|_| generator.case()).collect();
    let reference_results = run_reference(&cases);
    assert_eq!(reference_results.len(), cases.len());
    let results: Vec<_> = cases.into_iter().zip(reference_results).collect();
    check(&results);
    if env_or("RECORD", 0) == 1 {
        let lines = results.iter().map(|it| serde_json::to_string(it).unwrap() + "\n");
        let path = format!("{}/tests/scripts/generated/{sample}", env!("CARGO_MANIFEST_DIR"));
        std::fs::write(path, lines.collect::<String>()).unwrap();
    }
}

#[test]
#[ignore = "needs OpenSearch and curl"]
fn generated_scripts_agree_with_opensearch() {
    let url = env::var("OPENSEARCH").expect("OPENSEARCH is the URL of a node");
    compare(false, "painless.jsonl", |cases| reference::run_painless(&url, cases));
}

#[test]
#[ignore = "needs Java and Groovy"]
fn generated_scripts_agree_with_groovy() {
    let jar = env::var("GROOVY_JAR").expect("GROOVY_JAR is the path of groovy-all-2.4.x.jar");
    compare(true, "groovy.jsonl", |cases| reference::run_groovy(&jar, cases));
}

#[test]
fn the_recorded_samples_agree() {
    for sample in [include_str!("painless.jsonl"), include_str!("groovy.jsonl")] {
        let results: Vec<_> = sample.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
        check(&results);
    }
}
