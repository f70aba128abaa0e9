//! Answers, and a writer for those that carry documents byte for byte.

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::json;

pub(super) type HttpResponse = hyper::Response<Full<Bytes>>;

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=UTF-8";
/// Elastic's clients refuse a server that does not send this.
const PRODUCT: HeaderName = HeaderName::from_static("x-elastic-product");

#[derive(Debug)]
pub(super) struct Reply {
    status: StatusCode,
    content_type: &'static str,
    body: Bytes,
}

impl Reply {
    pub fn raw(status: StatusCode, json: impl Into<Bytes>) -> Self {
        Self { status, content_type: JSON, body: json.into() }
    }

    pub fn json(status: StatusCode, value: &serde_json::Value) -> Self {
        Self::raw(status, value.to_string())
    }

    pub fn ok(value: &serde_json::Value) -> Self {
        Self::json(StatusCode::OK, value)
    }

    pub fn object(status: StatusCode, fill: impl FnOnce(&mut Object<'_>)) -> Self {
        let mut body = Vec::with_capacity(512);
        Object::write(&mut body, fill);
        Self::raw(status, body)
    }

    pub fn text(text: String) -> Self {
        Self { status: StatusCode::OK, content_type: TEXT, body: text.into() }
    }

    pub fn into_response(self, pretty: bool) -> HttpResponse {
        let indented = (pretty && self.content_type == JSON).then(|| indent(&self.body)).flatten();
        let mut response = hyper::Response::new(Full::new(indented.unwrap_or(self.body)));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(self.content_type));
        headers.insert(PRODUCT, HeaderValue::from_static("Elasticsearch"));
        if self.content_type == TEXT {
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        }
        response
    }
}

/// A JSON object that is being written. Its field names must need no escapes.
pub(super) struct Object<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl Object<'_> {
    fn write(out: &mut Vec<u8>, fill: impl FnOnce(&mut Object<'_>)) {
        out.push(b'{');
        fill(&mut Object { out, is_empty: true });
        out.push(b'}');
    }

    pub fn field(&mut self, name: &'static str, value: impl Serialize) -> &mut Self {
        serde_json::to_writer(self.name(name), &value).expect("a vector grows");
        self
    }

    /// A field whose value is JSON already.
    pub fn raw(&mut self, name: &'static str, json: &[u8]) -> &mut Self {
        self.name(name).extend_from_slice(json);
        self
    }

    pub fn object(&mut self, name: &'static str, fill: impl FnOnce(&mut Object<'_>)) -> &mut Self {
        Object::write(self.name(name), fill);
        self
    }

    /// A field that is an array with an object for each item.
    pub fn objects<T>(
        &mut self,
        name: &'static str,
        items: impl IntoIterator<Item = T>,
        mut fill: impl FnMut(&mut Object<'_>, T),
    ) -> &mut Self {
        self.name(name).push(b'[');
        for (position, item) in items.into_iter().enumerate() {
            self.out.extend((position > 0).then_some(b','));
            Object::write(self.out, |object| fill(object, item));
        }
        self.out.push(b']');
        self
    }

    fn name(&mut self, name: &str) -> &mut Vec<u8> {
        let opening: &[u8] = if std::mem::take(&mut self.is_empty) { b"\"" } else { b",\"" };
        for piece in [opening, name.as_bytes(), b"\":"] {
            self.out.extend_from_slice(piece);
        }
        self.out
    }
}

fn indent(json: &[u8]) -> Option<Bytes> {
    let mut indented =
        serde_json::to_vec_pretty(&Unpacked(serde_json::from_slice(json).ok()?)).ok()?;
    indented.push(b'\n');
    Some(indented.into())
}

/// Serializes objects and arrays anew and all else as it is, which keeps numbers as they were
/// spelled.
struct Unpacked<'a>(&'a RawValue);

impl Serialize for Unpacked<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.0.get();
        if json::is_object(self.0) {
            let fields = json::fields(text).map_err(S::Error::custom)?;
            serializer.collect_map(fields.into_iter().map(|(name, value)| (name, Unpacked(value))))
        } else if text.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(S::Error::custom)?;
            serializer.collect_seq(items.into_iter().map(Unpacked))
        } else {
            self.0.serialize(serializer)
        }
    }
}
