//! Runs cases on the reference implementations: OpenSearch and Groovy.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::case::{Case, CaseResult, DATA};

/// The index that is created for the comparison, and deleted afterwards.
const INDEX: &str = "scripts-generated";
const CASES_PER_REQUEST: usize = 250;

/// Runs a command with `input`, and returns its output. Both commands read all their input before
/// they write, so this cannot deadlock on a full pipe.
fn output(command: &mut Command, input: &str) -> String {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}

fn request(method: &str, url: &str, body: &str) -> Value {
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--fail-with-body", "-X", method, url, "--data-binary", "@-"]);
    serde_json::from_str(&output(curl.args(["-H", "Content-Type: application/json"]), body))
        .unwrap()
}

fn data() -> Value {
    serde_json::from_str(DATA).unwrap()
}

/// Runs each case on OpenSearch, as a scripted upsert of a separate document.
pub fn run_painless(url: &str, cases: &[Case]) -> Vec<CaseResult> {
    let index = format!("{url}/{INDEX}");
    request("PUT", &index, r#"{"mappings":{"enabled":false},"settings":{"number_of_replicas":0}}"#);
    let item = |(id, case): &(usize, &Case)| {
        let action = json!({"update": {"_id": id.to_string(), "_source": true}});
        let script = json!({"source": case.source(), "params": data()});
        format!(
            "{action}\n{}\n",
            json!({"script": script, "scripted_upsert": true, "upsert": data()})
        )
    };
    let mut results = Vec::new();
    for batch in cases.iter().enumerate().collect::<Vec<_>>().chunks(CASES_PER_REQUEST) {
        let response =
            request("POST", &format!("{index}/_bulk"), &batch.iter().map(item).collect::<String>());
        results.extend(
            response["items"].as_array().unwrap().iter().map(|it| parse_result(&it["update"])),
        );
    }
    request("DELETE", &index, "");
    results
}

fn parse_result(item: &Value) -> CaseResult {
    match std::iter::successors(item.get("error"), |error| error.get("caused_by")).last() {
        Some(cause) => CaseResult::Error(cause["type"].as_str().unwrap().into()),
        None => CaseResult::stored(&item["get"]["_source"]["x"]),
    }
}

pub fn run_groovy(jar: &str, cases: &[Case]) -> Vec<CaseResult> {
    let runner = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/generated/peer.groovy");
    let mut java = Command::new("java");
    for package in ["java.lang", "java.util", "java.math", "java.text"] {
        java.arg(format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
    }
    java.args(["-Dfile.encoding=UTF-8", "-Duser.language=en", "-XX:TieredStopAtLevel=1"]);
    java.args(["-cp", jar, "groovy.ui.GroovyMain", runner]);
    let scripts = cases.iter().map(|case| case.source() + "\0").collect::<String>();
    let literal = DATA.replace('{', "[").replace('}', "]");
    let stdout = output(&mut java, &format!("{literal}\0{scripts}"));
    let parse_result = |text: &str| match text.strip_prefix('!') {
        Some(class) => CaseResult::Error(class.into()),
        None => CaseResult::Value(text.into()),
    };
    stdout.split_terminator('\0').map(parse_result).collect()
}
