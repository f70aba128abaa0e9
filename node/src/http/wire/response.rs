//! Responses, and a JSON writer that can embed stored documents byte for byte.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{
    CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName, HeaderValue, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use pawl_cluster::MemoryReservation;
use serde::Serialize;

use super::output_format::OutputFormat;
use super::workers::WorkerPool;

pub(crate) type HttpResponse = hyper::Response<Full<Bytes>>;

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=UTF-8";
/// Lets a page run only this node's scripts and connect only to this node, and forbids framing it.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// Elastic's clients reject a server that does not send this header.
const PRODUCT_HEADER: HeaderName = HeaderName::from_static("x-elastic-product");

#[derive(Debug)]
pub(crate) struct ApiResponse {
    status: StatusCode,
    content_type: &'static str,
    body: Bytes,
}

impl ApiResponse {
    pub fn raw(status: StatusCode, json: impl Into<Bytes>) -> Self {
        Self { status, content_type: JSON, body: json.into() }
    }

    pub fn json(status: StatusCode, value: &serde_json::Value) -> Self {
        Self::raw(status, value.to_string())
    }

    pub fn ok(value: &serde_json::Value) -> Self {
        Self::json(StatusCode::OK, value)
    }

    pub fn object(status: StatusCode, fill: impl FnOnce(&mut JsonWriter<'_>)) -> Self {
        Self::raw(status, JsonWriter::bytes(fill))
    }

    pub fn text(text: String) -> Self {
        Self::with_content_type(TEXT, text)
    }

    pub fn with_content_type(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { status: StatusCode::OK, content_type, body: body.into() }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub async fn formatted(
        mut self,
        format: OutputFormat,
        reservation: &Arc<MemoryReservation>,
        workers: &WorkerPool,
    ) -> Self {
        if self.content_type == JSON {
            self.body = format.apply(self.body, reservation, workers).await;
        }
        self
    }

    /// Holds the request's memory reservation until the body has been sent, so that a slow reader's
    /// response still counts against the node's memory.
    pub fn with_reservation(self, reservation: Arc<MemoryReservation>) -> Self {
        Self {
            body: Bytes::from_owner(ReservedBody { body: self.body, _reservation: reservation }),
            ..self
        }
    }

    pub fn into_http(self) -> HttpResponse {
        let mut response = hyper::Response::new(Full::new(self.body));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(self.content_type));
        headers.insert(PRODUCT_HEADER, HeaderValue::from_static("Elasticsearch"));
        if self.content_type != JSON {
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            for challenge in [r#"Basic realm="Pawl", charset="UTF-8""#, "ApiKey"] {
                headers.append(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
            }
        }
        response
    }
}

struct ReservedBody {
    body: Bytes,
    _reservation: Arc<MemoryReservation>,
}

impl AsRef<[u8]> for ReservedBody {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

/// Builds a response object whose last field is an array of objects, one element at a time.
pub(crate) struct ArrayResponse(Vec<u8>);

impl ArrayResponse {
    /// `head` writes the fields that come before the array.
    pub fn new(name: &'static str, head: impl FnOnce(&mut JsonWriter<'_>)) -> Self {
        let mut out = vec![b'{'];
        let mut object = JsonWriter { out: &mut out, is_empty: true };
        head(&mut object);
        object.write_key(name).push(b'[');
        Self(out)
    }

    pub fn push(&mut self, fill: impl FnOnce(&mut JsonWriter<'_>)) {
        if self.0.last() != Some(&b'[') {
            self.0.push(b',');
        }
        JsonWriter::write(&mut self.0, fill);
    }

    pub fn finish(mut self) -> ApiResponse {
        self.0.extend_from_slice(b"]}");
        ApiResponse::raw(StatusCode::OK, self.0)
    }
}

/// Writes the fields of a JSON object to a buffer. Field names are not escaped, so they must not
/// need escaping.
pub(crate) struct JsonWriter<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl JsonWriter<'_> {
    pub fn bytes(fill: impl FnOnce(&mut JsonWriter<'_>)) -> Vec<u8> {
        let mut json = Vec::with_capacity(512);
        Self::write(&mut json, fill);
        json
    }

    fn write(out: &mut Vec<u8>, fill: impl FnOnce(&mut JsonWriter<'_>)) {
        out.push(b'{');
        fill(&mut JsonWriter { out, is_empty: true });
        out.push(b'}');
    }

    pub fn field(&mut self, name: &'static str, value: impl Serialize) -> &mut Self {
        serde_json::to_writer(self.write_key(name), &value)
            .expect("writing to a vector cannot fail");
        self
    }

    /// Writes a field whose value is already JSON.
    pub fn raw(&mut self, name: &'static str, json: &[u8]) -> &mut Self {
        self.write_key(name).extend_from_slice(json);
        self
    }

    /// Like [`Self::raw`], for a name from a client, which is escaped.
    pub fn raw_named(&mut self, name: &str, json: &[u8]) {
        self.out.extend((!std::mem::take(&mut self.is_empty)).then_some(b','));
        serde_json::to_writer(&mut *self.out, name).expect("writing to a vector cannot fail");
        self.out.push(b':');
        self.out.extend_from_slice(json);
    }

    pub fn object(
        &mut self,
        name: &'static str,
        fill: impl FnOnce(&mut JsonWriter<'_>),
    ) -> &mut Self {
        JsonWriter::write(self.write_key(name), fill);
        self
    }

    /// Writes an array with one object for each item.
    pub fn objects<T>(
        &mut self,
        name: &'static str,
        items: &[T],
        fill: impl Fn(&T, &mut JsonWriter<'_>),
    ) -> &mut Self {
        let out = self.write_key(name);
        out.push(b'[');
        for (at, item) in items.iter().enumerate() {
            out.extend((at > 0).then_some(b','));
            JsonWriter::write(out, |object| fill(item, object));
        }
        out.push(b']');
        self
    }

    fn write_key(&mut self, key: &str) -> &mut Vec<u8> {
        let opening: &[u8] = if std::mem::take(&mut self.is_empty) { b"\"" } else { b",\"" };
        for piece in [opening, key.as_bytes(), b"\":"] {
            self.out.extend_from_slice(piece);
        }
        self.out
    }
}
