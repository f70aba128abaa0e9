//! Request parsing. Each parameter and query option is either honoured or rejected by name, and a
//! malformed request gets an error that explains it.

use pawl_tests::http::gzip;
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::PAWL;
use crate::transcript::replay;

/// Sends raw bytes, half-closes the connection, and returns the status and JSON of each response.
async fn send_raw(cluster: &Cluster, bytes: impl AsRef<[u8]>) -> Vec<(u16, Value)> {
    let mut stream = TcpStream::connect(cluster.address(0)).await.unwrap();
    stream.write_all(bytes.as_ref()).await.unwrap();
    stream.shutdown().await.unwrap();
    let mut text = String::new();
    timeout(TEST_TIMEOUT, stream.read_to_string(&mut text))
        .await
        .expect("the node closes the connection")
        .unwrap();
    let (mut rest, mut responses) = (text.as_str(), Vec::new());
    while let Some((head, after)) = rest.split_once("\r\n\r\n") {
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let body;
        (body, rest) = after.split_at(length.unwrap().parse().unwrap());
        responses.push((head[9..12].parse().unwrap(), body.parse().expect(head)));
    }
    responses
}

fn put(path: &str, body: &str) -> String {
    format!("PUT {path} HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

#[tokio::test]
async fn each_parameter_is_honoured_or_rejected() {
    replay(include_str!("transcripts/requests.txt")).await;
}

#[tokio::test]
async fn raw_bytes_in_a_url_are_accepted_and_those_in_a_body_are_preserved() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let source = r#"{"size":4,"note":"GET /<a> HTTP/1.1"}"#;
    let requests = [
        put("/raw/_doc/<`é`>", source),
        format!(
            "PUT /raw/_doc/2 HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{source}\r\n0\r\n\r\n",
            source.len()
        ),
        "GET /raw/_source/%3C%60%C3%A9%60%3E HTTP/1.1\r\n\r\n".into(),
        "GET /raw/_count?q=size:>3+AND+size:<5+AND+note:\"get+a\"^2 HTTP/1.1\r\n\r\n".into(),
        "GET /raw/_count?q=size:{4+TO+9]+||+size:>4 HTTP/1.1\r\n\r\n".into(),
    ];
    let responses = send_raw(&cluster, requests.concat()).await;
    assert_eq!(responses.iter().map(|it| it.0).collect::<Vec<_>>(), [201, 201, 200, 200, 200]);
    assert_eq!(responses[2].1, source.parse::<Value>().unwrap());
    assert_eq!([&responses[3].1["count"], &responses[4].1["count"]], [2, 0]);
}

#[tokio::test]
async fn a_malformed_request_gets_its_error_after_the_earlier_responses() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let with = |headers: &str| format!("POST /_search HTTP/1.1\r\n{headers}\r\n\r\n").into_bytes();
    for (request, status, cause) in [
        (b"GET /_count?q=a b HTTP/1.1\r\n\r\n".to_vec(), 400, "%20"),
        (b"GET /_count?q=#a HTTP/1.1\r\n\r\n".to_vec(), 400, "%23"),
        (b"GET /\xE9 HTTP/1.1\r\n\r\n".to_vec(), 400, "UTF-8"),
        (b"GET a/b HTTP/1.1\r\n\r\n".to_vec(), 400, "URL is not valid"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), 400, "HTTP/1.1"),
        (b"\x16\x03\x01\x02\x00".to_vec(), 400, "TLS"),
        (b"{\"a\":1}".to_vec(), 400, "method"),
        (b"GET / HTTP/1.1\r\n".to_vec(), 400, "empty line"),
        (with("no colon"), 400, "name of a header"),
        (with("content-length: -1"), 400, "Content-Length [-1]"),
        (with("content-length: 1\r\ncontent-length: 2"), 400, "two different"),
        (with("content-length: 9"), 400, "cannot read the request body"),
        (with("transfer-encoding: gzip"), 400, "Transfer-Encoding [gzip]"),
        (with("transfer-encoding: chunked\r\n\r\nz"), 400, "cannot read the request body"),
        (with(&["a: b"; 101].join("\r\n")), 431, "100 headers"),
        (with(&format!("a: {}", "b".repeat(1 << 20))), 431, "24576 bytes"),
    ] {
        let responses =
            send_raw(&cluster, [b"GET / HTTP/1.1\r\n\r\n", &request[..]].concat()).await;
        let [(200, _), (actual_status, error)] = &responses[..] else {
            panic!("{cause}: {responses:?}")
        };
        let reason = error["error"]["reason"].as_str().unwrap();
        assert!(
            *actual_status == status && reason.contains(cause),
            "{cause}: {actual_status} {reason}"
        );
    }
}

#[tokio::test]
async fn a_half_closed_connection_gets_its_response_but_waits_for_no_lock() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let source = json!({ "pad": "x".repeat(4 << 20) });
    cluster.client(0).request(r#"PUT /half {"mappings":{"enabled":false}}"#).await;
    assert_eq!(send_raw(&cluster, put("/half/_doc/1", &source.to_string())).await[0].0, 201);
    assert!(send_raw(&cluster, "GET /half/_source/1 HTTP/1.1\r\n\r\n").await == [(200, source)]);
    assert_eq!(send_raw(&cluster, put("/_lock/gate?owner=ann&ttl=1h", "")).await[0].0, 200);
    let responses = send_raw(&cluster, put("/_lock/gate?owner=bo&wait=1h", "")).await;
    assert!(
        responses[0].1["error"]["reason"].as_str().unwrap().contains("withdrawn"),
        "{responses:?}"
    );
    crate::retry_until(&cluster, "GET /_lock/gate", |it| it.json["waiter_count"] == 0).await;
}

#[tokio::test]
async fn a_large_bulk_body_in_the_wrong_format_is_explained() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let lines = "{\"index\":{}}\n{\"n\":1}\n".repeat(2000);
    for (body, cause) in [
        (lines.replace('\n', "").into_bytes(), "--data-binary"),
        (json!(vec![json!({ "n": 1 }); 4000]).to_string().into_bytes(), "JSON array"),
        (gzip(lines.as_bytes()), "Content-Encoding: gzip"),
    ] {
        let response =
            cluster.client(0).send_bytes("POST", "/a/_bulk", &[], body.into()).await.unwrap();
        assert!(response.status == 400 && response.text.contains(cause), "{response:?}");
    }
}

#[tokio::test]
async fn dfs_query_then_fetch_scores_as_if_there_were_one_shard() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut http = cluster.client(0);
    let document = |id: usize| {
        let text = "oak ".repeat(id % 3) + &"elm ".repeat(id % 5) + "ash";
        let source = json!({ "text": text, "felled": id.is_multiple_of(7) });
        format!("{}\n{source}\n", json!({ "index": { "_id": id } }))
    };
    let lines: String = (0..30).map(document).collect();
    for (index, shards) in [("whole", 1), ("split", 5)] {
        http.request(&format!(r#"PUT /{index} {{"settings":{{"number_of_shards":{shards}}}}}"#))
            .await;
        assert_eq!(
            http.request(&format!("POST /{index}/_bulk {lines}")).await.json["errors"],
            false
        );
    }
    let should = json!([
        { "match": { "text": "oak" } },
        { "match_phrase": { "text": "elm ash" } },
        { "term": { "felled": true } },
    ]);
    let body = json!({ "query": { "bool": { "should": should } }, "sort": ["_score", "_id"] });
    let keys = |page: &Value| -> Vec<Value> {
        page["hits"]["hits"].as_array().unwrap().iter().map(|hit| hit["sort"].clone()).collect()
    };
    let expected = keys(&http.request(&format!("POST /whole/_search?size=20 {body}")).await.json);
    assert_eq!(expected.len(), 20);
    assert_ne!(
        keys(&http.request(&format!("POST /split/_search?size=20 {body}")).await.json),
        expected
    );
    let search = format!("POST /split/_search?search_type=dfs_query_then_fetch&scroll=1m {body}");
    let first = http.request(&search).await.json;
    let next = format!("POST /_search/scroll {}", json!({ "scroll_id": first["_scroll_id"] }));
    let second = cluster.client(1).request(&next).await.json;
    assert_eq!([keys(&first), keys(&second)].concat(), expected);
}
