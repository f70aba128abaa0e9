//! Writes the `aggregations` object of a response, within the limits on its size.
//!
//! The JSON is written directly, because a tree of values would take many times its memory, and
//! would change the spelling of numbers in the `_source` of a hit.

use serde::Serialize;

use super::limits::MAX_RESPONSE_BYTES;
use crate::number_format::java_double;
use crate::{Error, Result};

pub(super) struct Renderer {
    pub has_typed_keys: bool,
    /// Whether the total of a `top_hits` is a number, rather than an object.
    pub is_total_plain: bool,
    max_buckets: usize,
    bucket_count: usize,
    json: Vec<u8>,
}

impl Renderer {
    pub fn new(max_buckets: usize, has_typed_keys: bool, is_total_plain: bool) -> Self {
        Self { has_typed_keys, is_total_plain, max_buckets, bucket_count: 0, json: Vec::new() }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.json
    }

    /// Fails if the response has no room for this many more buckets.
    pub fn check_room(&self, buckets: usize) -> Result<()> {
        if self.bucket_count.saturating_add(buckets) <= self.max_buckets {
            return Ok(());
        }
        let reason = format!(
            "Trying to create too many buckets. Must be less than or equal to: [{}]. This limit \
             can be set by changing the [search.max_buckets] cluster level setting.",
            self.max_buckets
        );
        Err(Error::invalid("too_many_buckets_exception", reason))
    }

    /// Writes the field `buckets`. It is an object if `is_keyed`, and `write` must then start each
    /// bucket with a key.
    pub fn buckets<T>(
        &mut self,
        buckets: &[T],
        is_keyed: bool,
        mut write: impl FnMut(&T, &mut Self) -> Result<()>,
    ) -> Result<()> {
        self.check_room(buckets.len())?;
        self.bucket_count += buckets.len();
        let write_all = |out: &mut Self| buckets.iter().try_for_each(|bucket| write(bucket, out));
        self.key("buckets");
        if is_keyed { self.object(write_all) } else { self.array(write_all) }
    }

    pub fn object(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.enclose(*b"{}", write)
    }

    pub fn array(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.enclose(*b"[]", write)
    }

    pub fn key(&mut self, name: &str) -> &mut Self {
        self.value(name);
        self.json.push(b':');
        self
    }

    pub fn value(&mut self, value: impl Serialize) {
        self.separate();
        serde_json::to_writer(&mut self.json, &value).expect("writing to memory succeeds");
    }

    /// Writes a double, or null. JSON has no infinity or NaN, so those are written as strings.
    pub fn real(&mut self, value: impl Into<Option<f64>>) {
        match value.into() {
            Some(value) if !value.is_finite() => self.value(java_double(value)),
            value => self.value(value),
        }
    }

    /// Writes a field if it has a value.
    pub fn optional(&mut self, name: &str, value: Option<impl Serialize>) {
        if let Some(value) = value {
            self.key(name).value(value);
        }
    }

    pub fn raw(&mut self, json: &[u8]) {
        self.separate();
        self.json.extend_from_slice(json);
    }

    fn enclose(
        &mut self,
        [open, close]: [u8; 2],
        write: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.raw(&[open]);
        write(self)?;
        self.json.push(close);
        if self.json.len() > MAX_RESPONSE_BYTES {
            return Err(Error::illegal(format!(
                "the aggregations of a response may have at most {MAX_RESPONSE_BYTES} bytes"
            )));
        }
        Ok(())
    }

    fn separate(&mut self) {
        if !matches!(self.json.last(), None | Some(b'{' | b'[' | b':')) {
            self.json.push(b',');
        }
    }
}
