//! Compressed bodies, clients that send too much or too slowly, and a node's resource limits.

use std::process::Stdio;
use std::time::Duration;

use futures::future::join_all;
use pawl_tests::http::{HttpResponse, NodeClients, gzip};
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::PAWL;

const MIB: usize = 1 << 20;

async fn open(cluster: &Cluster, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(cluster.address(0)).await.unwrap();
    stream.write_all(start.as_bytes()).await.unwrap();
    stream
}

/// Returns everything that the node sends before it closes the connection.
async fn read_until_closed(mut stream: impl AsyncReadExt + Unpin) -> String {
    let mut bytes = Vec::new();
    timeout(TEST_TIMEOUT, stream.read_to_end(&mut bytes))
        .await
        .expect("the node closes the connection")
        .ok();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[tokio::test]
async fn a_gzipped_body_is_read_up_to_the_limit_on_any_body() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    let complete = gzip("\u{feff}{\"n\":1}".as_bytes());
    for (encoding, body, status, expected_text) in [
        ("gzip", complete[..complete.len() - 4].to_vec(), 400, "Content-Encoding"),
        ("gzip", b"{}".to_vec(), 400, "Content-Encoding"),
        ("gzip", gzip(&vec![b' '; MIB]).repeat(101), 413, "104857600 bytes"),
        ("br", complete.clone(), 400, "does not support"),
        ("GZIP", complete, 201, r#""_version":1"#),
    ] {
        let headers = [("content-encoding", encoding)];
        let response = http.send_bytes("PUT", "/a/_doc/1", &headers, body.into()).await.unwrap();
        assert!(response.status == status && response.text.contains(expected_text), "{response:?}");
    }
    assert_eq!(http.request("GET /a/_source/1").await.text, r#"{"n":1}"#);
}

#[tokio::test]
async fn a_client_that_sends_all_before_it_reads_still_sees_why_it_was_rejected() {
    let cluster = Cluster::start(PAWL, 1, &["--idle-timeout", "1s"]).await;
    let chunk = format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB));
    for (header, body) in [
        (format!("content-length: {}", 110 * MIB), " ".repeat(110 * MIB)),
        ("transfer-encoding: chunked".into(), chunk.repeat(110) + "0\r\n\r\n"),
    ] {
        let stream =
            open(&cluster, &format!("PUT /a/_doc/1 HTTP/1.1\r\n{header}\r\n\r\n{body}")).await;
        assert!(read_until_closed(stream).await.starts_with("HTTP/1.1 413"), "{header}");
    }
}

#[tokio::test]
async fn each_exceeded_request_limit_is_reported() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let long = |bytes| "x".repeat(bytes);
    let script = |source: &str| format!(r#"POST /a/_update/1 {{"script":"{source}"}}"#);
    let mut http = cluster.client(0);
    http.request("PUT /a/_doc/1 {}").await;
    for (request, status, limit) in [
        (
            format!("POST /a/_bulk {}", "{\"delete\":{\"_id\":1}}\n".repeat(250_001)),
            413,
            "250000 items",
        ),
        (format!(r#"POST /a/_mget {{"ids":{:?}}}"#, vec![1; 250_001]), 400, "250000 items"),
        (format!(r#"POST /a/_mget {{"ids":["{}"]}}"#, long(16 * MIB)), 400, "16777216"),
        (
            format!(r#"POST /a/_bulk {{"delete":{{"_id":"{}"}}}}"#, long(16 << 10)),
            400,
            "16384 bytes",
        ),
        (format!(r#"POST /a/_update/1 {{"doc":{{"t":"{}"}}}}"#, long(33 * MIB)), 400, "34603008"),
        (format!("GET /a/_doc/1?_source={}", long(8 << 10)), 400, "8192 bytes"),
        (format!("GET /a/_doc/1?filter_path={}", long(8 << 10)), 400, "8192 bytes"),
        (format!("GET /a/_doc/1?fields={}", long(8 << 10)), 400, "8192"),
        (format!("GET /a/_doc/1?routing={}", long(30 << 10)), 431, "24576 bytes"),
        (format!("PUT /a/_doc/1 {}", r#"{"a":"#.repeat(101)), 400, "limit of 100"),
        (format!(r#"PUT /a/_doc/1 {{"t":"{}"}}"#, long(50 * MIB)), 400, "16777216"),
        (
            r#"POST /a/_update/1 {"script":{"script":{"source":"1"}}}"#.into(),
            400,
            "must be a string",
        ),
        (script(&long((64 << 10) + 1)), 400, "65536"),
        (script(&"(".repeat(101)), 400, "100"),
        (script("ctx._source.n = 1; while (true) {}"), 400, "1000000 steps"),
    ] {
        let response = http.request(&request).await;
        assert!(
            response.status == status && response.text.contains(limit),
            "{request:.60}: {:.300}",
            response.text
        );
    }
    assert_eq!(http.request("GET /a/_doc/1").await.json["_version"], 1);
}

#[tokio::test]
async fn settings_cannot_pile_up_past_their_limit_or_be_parsed_twice() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    let text = r#"[{"$serde_json::private::RawValue":"1"}]"#;
    http.request(&format!("PUT /a {}", json!({"settings": {"merge.x": text, "merge.y": [1]}})))
        .await;
    let stored = http.request("GET /a/_settings").await.json;
    assert_eq!(stored["a"]["settings"]["index"]["merge"], json!({"x": text, "y": ["1"]}));
    for (batch, status) in [("p", 200), ("q", 400)] {
        let settings: Value =
            (0..600).map(|number| (format!("merge.{batch}{number}"), 1)).collect();
        assert_eq!(http.request(&format!("PUT /a/_settings {settings}")).await.status, status);
    }
}

#[tokio::test]
async fn idle_and_slow_connections_are_closed() {
    let cluster = Cluster::start(PAWL, 1, &["--idle-timeout", "500ms"]).await;
    let put = "PUT /a/_doc/1 HTTP/1.1\r\ncontent-length: 1000000\r\n\r\n{";
    for (sent, status_line) in [
        ("", ""),
        ("GET / HT", ""),
        ("GET / HTTP/1.1\r\n\r\n", "HTTP/1.1 200"),
        (put, "HTTP/1.1 408"),
    ] {
        assert!(
            read_until_closed(open(&cluster, sent).await).await.starts_with(status_line),
            "{sent}"
        );
    }

    let (mut reader, mut writer) = open(&cluster, put).await.into_split();
    tokio::spawn(async move {
        while writer.write_all(b" ").await.is_ok() {
            sleep(Duration::from_millis(50)).await;
        }
    });
    let mut status = [0; 12];
    timeout(TEST_TIMEOUT, reader.read_exact(&mut status)).await.unwrap().unwrap();
    assert_eq!(&status, b"HTTP/1.1 408");
}

#[tokio::test]
async fn responses_that_are_not_read_hold_memory_only_up_to_a_limit_and_for_a_time() {
    let cluster = Cluster::start(PAWL, 1, &["--idle-timeout", "10s"]).await;
    let mut http = cluster.client(0);
    http.request(&format!(r#"PUT /a/_doc/large {{"t":"{}"}}"#, "x".repeat(15 * MIB))).await;
    let (mut unread, mut status) = (Vec::new(), [0; 12]);
    while &status != b"HTTP/1.1 429" {
        assert!(unread.len() < 100, "unread responses never cause a 429");
        let mut stream = open(&cluster, "GET /a/_doc/large HTTP/1.1\r\n\r\n").await;
        stream.read_exact(&mut status).await.unwrap();
        unread.push(stream);
    }
    assert_eq!(http.request("PUT /a/_doc/small {}").await.status, 201);
    let mut node = cluster.clients(TEST_TIMEOUT);
    timeout(TEST_TIMEOUT, node.retry_until("HEAD /a/_doc/large", |it| it.status == 200))
        .await
        .unwrap();
}

/// A bulk of slow updates keeps the primary busy, so that large updates queue behind it.
#[tokio::test]
async fn writes_past_the_queue_of_a_primary_get_429_and_are_not_applied() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).request(r#"PUT /a/_doc/1?wait_for_active_shards=all {"n":0}"#).await;
    let primary = cluster.primary("a").await;
    let slow = "{\"update\":{\"_id\":1}}\n{\"script\":\"for (int i = 0; i < 40000; i++) {}\"}\n";
    let script = json!({ "source": "ctx._source.n++", "params": { "pad": "x".repeat(12 * MIB) } });
    let large = format!("POST /a/_update/1 {}", json!({ "script": script }));
    let send = async |request: &str| cluster.client(primary).request(request).await;
    let (mut responses, mut items): (Vec<HttpResponse>, usize) = (Vec::new(), 100);
    while responses.iter().all(|response| response.status == 200) {
        assert!(items < 20_000, "the queue never fills");
        let bulk = format!("POST /a/_bulk {}", slow.repeat(items));
        responses.extend(tokio::join!(send(&bulk), join_all([&*large; 8].map(send))).1);
        items *= 2;
    }
    let (done, rejected): (Vec<_>, Vec<_>) = responses.iter().partition(|it| it.status == 200);
    let names_queue = |it: &&HttpResponse| it.status == 429 && it.text.contains("queued_writes");
    assert!(rejected.iter().all(names_queue), "{rejected:?}");
    let document = cluster.client(0).request("GET /a/_doc/1").await.json;
    assert_eq!(document["_source"]["n"], done.len());
    assert_eq!(document["_primary_term"], 1);
}

#[tokio::test]
async fn clients_cannot_take_all_of_the_files_that_a_node_may_open() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    let _node = crate::restart_with_open_files(&mut cluster, 640).await;
    let mut first = NodeClients(vec![cluster.client(0)]);
    timeout(TEST_TIMEOUT, first.retry_until("PUT /a/_doc/1 {}", |it| it.status < 300))
        .await
        .unwrap();
    let mut others = Vec::new();
    for _ in 0..127 {
        others.push(open(&cluster, "").await);
    }
    let rejected = cluster.client(0).request("GET /").await;
    assert!(
        rejected.status == 429 && rejected.text.contains("limit of 128 connections"),
        "{rejected:?}"
    );
    assert_eq!(first.0[0].request("PUT /a/_doc/2 {}").await.status, 201);
}

#[tokio::test]
async fn a_low_hard_limit_on_open_files_is_rejected_and_a_low_soft_one_is_raised() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    cluster.kill(0);
    let limited = |ulimit: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"ulimit {ulimit} && exec "$@""#), "sh", PAWL]);
        command.args(cluster.command(0).get_args()).kill_on_drop(true);
        command
    };
    let (status, output) = crate::run_command(limited("-n 64").stdin(Stdio::null())).await;
    assert_eq!(status, 1, "{output}");
    assert!(output.contains("open files is 64, and a node needs at least 640"), "{output}");
    assert!(output.contains("ulimit -n"), "{output}");
    let _node = limited("-S -n 64").stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    crate::retry_until(&cluster, "PUT /a/_doc/1 {}", |it| it.status < 300).await;
}

#[tokio::test]
async fn lock_documents_past_their_limit_get_429_and_still_reach_a_new_node() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    let body = json!({ "pad": "x".repeat(60_000) });
    let put = |id: usize| format!("PUT /{}/lock/{id} {body}", ["a", "b"][id % 2]);
    let mut accepted = 0;
    let rejected = loop {
        let response = http.request(&put(accepted)).await;
        if response.status != 201 {
            break response;
        }
        accepted += 1;
        assert!(accepted * 60_000 <= 64 * MIB, "lock documents are accepted past the limit");
    };
    assert!(accepted * 60_000 > 63 * MIB, "{rejected:?}");
    assert_eq!(rejected.status, 429);
    assert!(rejected.text.contains("lock documents") && rejected.text.contains("67108864 bytes"));
    assert_eq!(http.request("PUT /a/_doc/ordinary {}").await.status, 201);
    assert_eq!(http.request(&put(0)).await.status, 200);
    assert_eq!(http.request("PUT /a/lock/0 {}").await.status, 200);
    assert_eq!(http.request("DELETE /b/lock/1").await.status, 200);
    assert_eq!(http.request(&put(accepted)).await.status, 201);

    let joiner = cluster.reserve_node();
    cluster.start_node(joiner);
    cluster.wait_until_green().await;
    assert!(cluster.sum_counter("raft", "snapshots_installed").await > 0);
}
