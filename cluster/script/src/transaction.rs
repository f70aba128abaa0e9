//! Builds `ctx` for the script of a transaction, and reads what it did to each document afterwards.
//!
//! `ctx` has a field for each named document, which looks like the `ctx` of an update. Unlike in an
//! update, a document is written only if the script has changed or replaced its `_source`.

use crate::UpdateAction;
use crate::context::{long, read_params};
use crate::data::{Heap, KeyOrder, MapId, Value};
use crate::error::{Fault, InterpResult};

/// The complete input of a transaction's run.
#[derive(Clone, Copy, Debug)]
pub struct TransactionInput<'a> {
    /// The fields of `ctx`. Their names are distinct, and none is `op` or `_now`.
    pub documents: &'a [NamedDocument<'a>],
    /// `params`: a JSON object, or empty.
    pub params: &'a [u8],
    /// `ctx._now`, in milliseconds since the Unix epoch.
    pub now_ms: u64,
    /// Whether the script is Groovy. Otherwise it is Painless.
    pub groovy: bool,
    /// The seed for `Math.random()`, `Random` and `UUID.randomUUID()`.
    pub seed: [u8; 32],
}

/// One document of a transaction, which the script sees as `ctx.NAME`.
#[derive(Clone, Copy, Debug)]
pub struct NamedDocument<'a> {
    /// The name of its field in `ctx`.
    pub name: &'a str,
    /// `_source`: a JSON object, or `None` if the document does not exist.
    pub source: Option<&'a [u8]>,
    /// `_index`.
    pub index: &'a str,
    /// `_type`.
    pub doc_type: &'a str,
    /// `_id`.
    pub id: &'a str,
    /// `_routing`.
    pub routing: Option<&'a str>,
    /// `_version`, or `None` if the document does not exist.
    pub version: Option<u64>,
}

/// What the script of a transaction did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionOutput {
    /// The action for each document, in the order of the input.
    pub actions: Vec<UpdateAction>,
    /// The value that the script returned, as JSON.
    pub result: Vec<u8>,
}

pub struct TransactionContext<'a> {
    pub ctx: MapId,
    pub params: MapId,
    documents: Vec<DocumentContext<'a>>,
}

struct DocumentContext<'a> {
    input: &'a NamedDocument<'a>,
    /// `ctx.NAME`.
    fields: MapId,
    /// The map that `_source` held when the script started.
    source: Option<MapId>,
}

impl<'a> TransactionContext<'a> {
    pub fn new(heap: &mut Heap<'a>, input: &TransactionInput<'a>) -> InterpResult<Self> {
        let documents = input.documents.iter().map(|document| DocumentContext::new(heap, document));
        let documents = documents.collect::<InterpResult<Vec<_>>>()?;
        let fields = documents.iter().map(|it| (it.input.name, it.fields.into()));
        let ctx = heap.new_record(fields.chain([("_now", long(input.now_ms))]))?;
        Ok(Self { ctx, params: read_params(heap, input.params)?, documents })
    }

    /// Returns what the finished script has done through `ctx`. `result` is its return value.
    pub fn output(
        &self,
        heap: &mut Heap<'a>,
        result: &Value<'a>,
    ) -> InterpResult<TransactionOutput> {
        self.check_fields(heap)?;

        // As in an update, `ctx.op` can cancel all changes.
        let op = heap.get(self.ctx, "op")?.unwrap_or("index".into());
        let is_cancelled = match &*heap.display(&op)? {
            "index" => false,
            "noop" | "none" => true,
            other => {
                return Err(Fault::illegal_argument(format!(
                    "[ctx.op] cannot be [{other}] in a transaction; set the [op] of a document"
                )));
            }
        };
        let action = |it: &DocumentContext<'a>| {
            if is_cancelled { Ok(UpdateAction::Noop) } else { it.action(heap) }
        };
        let actions = self.documents.iter().map(action).collect::<InterpResult<_>>()?;
        Ok(TransactionOutput { actions, result: heap.write_json(result, 0)? })
    }

    /// Fails if the script has added, removed or replaced a document in `ctx`. That would write
    /// nothing, and ignoring it would hide the mistake.
    fn check_fields(&self, heap: &mut Heap<'a>) -> InterpResult<()> {
        for DocumentContext { input: NamedDocument { name, .. }, fields, .. } in &self.documents {
            if !matches!(heap.get(self.ctx, name)?, Some(Value::Map(map)) if map == *fields) {
                return Err(Fault::illegal_argument(format!(
                    "[ctx.{name}] cannot be replaced; set its [_source] or its [op]"
                )));
            }
        }

        // New fields are stored after the original ones.
        let mut position = self.documents.len();
        while let Some((key, _)) = heap.stored_field(self.ctx, position)? {
            let name: &str = &heap.display(&key)?;
            if !["_now", "op"].contains(&name) {
                return Err(Fault::illegal_argument(format!(
                    "[ctx.{name}] is not one of the transaction's documents"
                )));
            }
            position += 1;
        }
        Ok(())
    }
}

impl<'a> DocumentContext<'a> {
    fn new(heap: &mut Heap<'a>, input: &'a NamedDocument<'a>) -> InterpResult<Self> {
        let source = input.source.map(|json| heap.read_object(json, KeyOrder::Insertion));
        let source = source.transpose()?;
        let op = if source.is_some() { "index" } else { "create" };
        let writable = [("_source", source.map_or(Value::Null, Value::from)), ("op", op.into())];
        let fields = heap.new_record(writable.into_iter().chain(metadata(input)))?;
        Ok(Self { input, fields, source })
    }

    fn action(&self, heap: &mut Heap<'a>) -> InterpResult<UpdateAction> {
        let name = self.input.name;
        let fail = |message: String| Err(Fault::illegal_argument(message));
        let metadata = metadata(self.input);
        for (field, before) in &metadata {
            let after = heap.get(self.fields, field)?;
            if !after.map_or(Ok(false), |after| heap.equals(before, &after))? {
                return fail(format!("[ctx.{name}.{field}] cannot be changed"));
            }
        }
        if let Some((key, _)) = heap.stored_field(self.fields, metadata.len() + 2)? {
            let field: &str = &heap.display(&key)?;
            return fail(format!(
                "[ctx.{name}.{field}] cannot be set; a document's fields are in [ctx.{name}._source]"
            ));
        }

        let op = heap.get(self.fields, "op")?.unwrap_or_default();
        match (&*heap.display(&op)?, self.source) {
            ("create", Some(_)) => {
                fail(format!("[ctx.{name}.op] cannot be [create], since the document exists"))
            }
            ("index" | "create", _) => self.changed_source(heap),
            ("delete", Some(_)) => Ok(UpdateAction::Delete),
            ("delete" | "noop" | "none", _) => Ok(UpdateAction::Noop),
            (other, _) => fail(format!(
                "[ctx.{name}.op] must be index, create, delete, noop or none, not [{other}]"
            )),
        }
    }

    /// Returns the new source if the script has changed or replaced it.
    fn changed_source(&self, heap: &mut Heap<'a>) -> InterpResult<UpdateAction> {
        let original = self.input.source.unwrap_or_default();
        match heap.get(self.fields, "_source")? {
            Some(Value::Null) if self.source.is_none() => Ok(UpdateAction::Noop),
            Some(source @ Value::Map(map)) => {
                let json = heap.write_json(&source, original.len())?;
                // Different text may still be the same document, with other spacing or escapes.
                let is_unchanged = self.source == Some(map)
                    && (json == original || {
                        let before = heap.read_object(original, KeyOrder::Insertion)?;
                        heap.equals(&before.into(), &source)?
                    });
                Ok(if is_unchanged { UpdateAction::Noop } else { UpdateAction::Index(json) })
            }
            other => Err(Fault::illegal_argument(format!(
                "[ctx.{}._source] must be a Map, not [{}]; to delete the document, set its [op] \
                 to 'delete'",
                self.input.name,
                other.unwrap_or_default().kind()
            ))),
        }
    }
}

fn metadata<'a>(input: &NamedDocument<'a>) -> [(&'static str, Value<'a>); 5] {
    [
        ("_index", input.index.into()),
        ("_type", input.doc_type.into()),
        ("_id", input.id.into()),
        ("_version", input.version.map_or(Value::Null, long)),
        ("_routing", input.routing.map_or(Value::Null, Value::from)),
    ]
}
