//! A mock of the Elasticsearch endpoints that an import uses. An index that has documents must have
//! a single shard.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use pawl_cluster::search::matches_pattern;
use serde_json::{Value, json};
use tokio::net::TcpListener;

#[derive(Default)]
pub struct MockIndex {
    pub definition: Value,
    pub doc_type: Option<&'static str>,
    /// The documents' sources, which need not be valid JSON. A document's position in this list is
    /// both its id and its `_seq_no`.
    pub sources: Vec<String>,
    /// A new source for the last document, which gives it the next `_seq_no`.
    update: Option<&'static str>,
}

#[derive(Default)]
pub struct MockElasticsearch {
    pub version: &'static str,
    pub prefix: &'static str,
    pub indices: BTreeMap<&'static str, MockIndex>,
    /// Fixed responses, by path, which override the normal handlers.
    pub canned_responses: BTreeMap<&'static str, (u16, Value)>,
    /// If set to n, every nth request is executed but then gets a 429.
    pub busy_every: Option<usize>,
    /// The maximum number of documents in a page.
    pub page_limit: Option<usize>,
    /// An index, and the update to apply to it when the first scroll is cleared.
    pub late_update: Option<(&'static str, &'static str)>,
    /// A field that was mapped after all documents were written, so no `exists` query finds it.
    pub mapped_late: Option<&'static str>,
    requests: usize,
    /// The index, the next position and the page size of each scroll.
    scrolls: Vec<(String, usize, usize)>,
}

impl MockElasticsearch {
    pub fn new(version: &'static str) -> Self {
        Self { version, ..Self::default() }
    }

    pub fn add(
        &mut self,
        name: &'static str,
        mut definition: Value,
        sources: &[&str],
    ) -> &mut MockIndex {
        if definition["settings"]["index.number_of_shards"].is_null() {
            definition["settings"]["index.number_of_shards"] = "1".into();
        }
        definition["settings"]["index.uuid"] = name.into();
        let sources = sources.iter().map(ToString::to_string).collect();
        self.indices.entry(name).or_insert(MockIndex {
            definition,
            sources,
            ..MockIndex::default()
        })
    }

    /// Serves in the background until the test ends. Returns the mock's URL.
    pub async fn serve(self) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}{}", listener.local_addr().unwrap(), self.prefix);
        let mock = Arc::new(Mutex::new(self));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mock = mock.clone();
                let service = service_fn(move |request| respond(mock.clone(), request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        url
    }

    fn handle(&mut self, method: &str, path: &str, query: &str, body: &Value) -> (u16, String) {
        let error = |status, reason: &str| (status, json!({ "error": reason }).to_string());
        let Some(path) = path.strip_prefix(self.prefix) else { return error(404, "not proxied") };
        if let Some((status, json)) = self.canned_responses.get(path) {
            return (*status, json.to_string());
        }
        let segments: Vec<&str> = path.split('/').filter(|it| !it.is_empty()).collect();
        let shards = json!({ "total": 1, "successful": 1, "failed": 0 });
        let json = match segments[..] {
            [] => json!({ "cluster_uuid": "mock", "version": { "number": self.version } }),
            ["_search", "scroll"] if method == "DELETE" => {
                if let Some((index, source)) = self.late_update.take() {
                    self.indices.get_mut(index).unwrap().update = Some(source);
                }
                json!({})
            }
            ["_search", "scroll"] => {
                return (
                    200,
                    self.page(body["scroll_id"].as_str().unwrap().parse().unwrap(), true),
                );
            }
            [name, ..] if name.starts_with('_') => return error(400, "no handler found"),
            [names] => self.definitions(names, query.contains("expand_wildcards=all")),
            [_, "_refresh"] => json!({ "_shards": shards }),
            [index, "_count"] => {
                let field = body["query"]["exists"]["field"].as_str();
                let counts = |source: &&String| field.is_none_or(|it| self.has_field(source, it));
                let count = self.indices[index].sources.iter().filter(counts).count();
                json!({ "count": count, "_shards": shards })
            }
            [_, "_search"] if self.version < "6.7" && !body["seq_no_primary_term"].is_null() => {
                return error(400, "Unknown key [seq_no_primary_term]");
            }
            [index, "_search"] if self.indices[index].sources.is_empty() => {
                return error(400, "No mapping found for [_seq_no] in order to sort on");
            }
            [index, "_search"] => {
                let from = body["query"]["range"]["_seq_no"]["gte"].as_u64().unwrap_or(0) as usize;
                let size = body["size"].as_u64().unwrap() as usize;
                self.scrolls.push((index.into(), from, size.min(self.page_limit.unwrap_or(size))));
                return (200, self.page(self.scrolls.len() - 1, body["_source"] != false));
            }
            _ => return error(400, "no handler found"),
        };
        (200, json.to_string())
    }

    /// Returns whether an `exists` query on `path` matches the source. A path that continues past a
    /// leaf value names a multi-field of that value.
    fn has_field(&self, source: &str, path: &str) -> bool {
        let source: Value = serde_json::from_str(source).unwrap_or_default();
        let value =
            path.split('.').fold(&source, |it, name| if it.is_object() { &it[name] } else { it });
        !value.is_null() && self.mapped_late != Some(path)
    }

    fn definitions(&self, names: &str, expands_all: bool) -> Value {
        let is_selected = |name: &str, index: &MockIndex| {
            let is_visible = expands_all || index.definition["settings"]["index.hidden"] != "true";
            names.split(',').fold(false, |is_selected, pattern| match pattern.strip_prefix('-') {
                Some(pattern) => is_selected && !matches_pattern(pattern, name),
                None => {
                    is_selected || pattern == name || (is_visible && matches_pattern(pattern, name))
                }
            })
        };
        let selected = self.indices.iter().filter(|(name, index)| is_selected(name, index));
        selected.map(|(name, index)| (*name, index.definition.clone())).collect()
    }

    fn page(&mut self, scroll: usize, with_sources: bool) -> String {
        let (name, next, size) = &mut self.scrolls[scroll];
        let MockIndex { doc_type, sources, update, .. } = &self.indices[name.as_str()];
        let doc_type = doc_type.map_or(String::new(), |it| format!(r#""_type":"{it}","#));
        let documents = sources.iter().enumerate().map(|(id, source)| match update {
            Some(update) if id + 1 == sources.len() => (id, id + 1, *update),
            _ => (id, id, source.as_str()),
        });
        let documents: Vec<_> = documents.filter(|it| it.1 >= *next).take(*size).collect();
        *next = documents.last().map_or(*next, |it| it.1 + 1);
        let hits = documents.into_iter().map(|(id, seq_no, source)| {
            let source =
                if with_sources { format!(r#""_source":{source},"#) } else { String::new() };
            format!(
                r#"{{"_index":"{name}",{doc_type}"_id":"{id}","_version":1,{source}"sort":[{seq_no}]}}"#
            )
        });
        let hits = hits.collect::<Vec<_>>().join(",");
        let shards = r#""_shards":{"total":1,"successful":1,"failed":0}"#;
        format!(
            r#"{{"_scroll_id":"{scroll}","timed_out":false,{shards},"hits":{{"hits":[{hits}]}}}}"#
        )
    }
}

async fn respond(
    mock: Arc<Mutex<MockElasticsearch>>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body =
        serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
    let escapes = [("%2A", "*"), ("%2D", "-"), ("%2E", "."), ("%5F", "_")];
    let path =
        escapes.iter().fold(head.uri.path().to_owned(), |path, (from, to)| path.replace(from, to));
    let mut mock = mock.lock().unwrap();
    let mut response =
        mock.handle(head.method.as_str(), &path, head.uri.query().unwrap_or(""), &body);
    if mock.busy_every.is_some_and(|every| mock.requests.is_multiple_of(every)) {
        response = (429, r#"{"error":"rejected execution"}"#.into());
    }
    mock.requests += 1;
    Ok(Response::builder().status(response.0).body(response.1.into()).unwrap())
}
