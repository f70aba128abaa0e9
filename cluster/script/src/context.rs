//! `ctx` and `params`: what a script is given, and what is read back when it ends.

use crate::data::{Heap, MapId, Order, Value};
use crate::error::{Fault, Outcome};
use crate::{Input, Verdict};

/// The two maps through which a script meets the world.
pub struct Context<'a> {
    pub ctx: MapId,
    pub params: MapId,
    metadata: [(&'static str, Value<'a>); 6],
    source_bytes: usize,
    is_creating: bool,
    by_query: bool,
}

impl<'a> Context<'a> {
    pub fn new(heap: &mut Heap<'a>, input: &Input<'a>) -> Outcome<Self> {
        // Elasticsearch keeps the order of fields only for a document that `_update` has fetched.
        let order = if input.creating || input.by_query { Order::Hash } else { Order::Insertion };
        let source = heap.read_object(input.source, order)?;
        let params = match input.params {
            [] => heap.new_map(Order::Hash)?,
            json => heap.read_object(json, Order::Hash)?,
        };
        let metadata = metadata(input);
        let op = if input.creating { "create" } else { "index" };
        let writable = [("_source", source.into()), ("op", op.into())];
        let ctx = heap.new_record(writable.into_iter().chain(metadata.clone()))?;
        Ok(Context {
            ctx,
            params,
            metadata,
            source_bytes: input.source.len(),
            is_creating: input.creating,
            by_query: input.by_query,
        })
    }

    /// What the finished script asks for.
    pub fn verdict(&self, heap: &mut Heap<'a>) -> Outcome<Verdict> {
        self.check_metadata(heap)?;
        let op = heap.get(self.ctx, "op")?.unwrap_or_default();
        match &*heap.display(&op)? {
            "create" if !self.is_creating => {
                Err(Fault::illegal("[ctx.op] cannot be [create], since the document exists"))
            }
            "index" | "create" => self.source(heap).map(Verdict::Index),
            "delete" => Ok(Verdict::Delete),
            "noop" | "none" => Ok(Verdict::Noop),
            other if self.by_query => Err(Fault::illegal(format!(
                "Operation type [{other}] not allowed, only [noop, index, delete] are allowed"
            ))),
            other => Err(Fault::illegal(format!(
                "[ctx.op] must be index, create, delete, noop or none, not [{other}]"
            ))),
        }
    }

    /// A verdict cannot move or renumber a document, and to ignore the attempt would hide that.
    fn check_metadata(&self, heap: &mut Heap<'a>) -> Outcome<()> {
        for (name, before) in &self.metadata {
            let after = heap.get(self.ctx, name)?.unwrap_or_default();
            if !heap.equals(before, &after)? {
                return Err(Fault::illegal(match self.by_query {
                    true => format!("Modifying [{name}] not allowed"),
                    false => format!("[ctx.{name}] cannot be changed"),
                }));
            }
        }
        if self.by_query {
            let is_own = |name: &str| {
                ["_source", "op"].contains(&name) || self.metadata.iter().any(|it| it.0 == name)
            };
            for (key, _) in heap.copy_stored_fields(self.ctx)? {
                let name: &str = &heap.display(&key)?;
                if !is_own(name) {
                    return Err(Fault::illegal(format!(
                        "Invalid fields added to context [{name}]"
                    )));
                }
            }
        }
        Ok(())
    }

    fn source(&self, heap: &mut Heap<'a>) -> Outcome<Vec<u8>> {
        match heap.get(self.ctx, "_source")?.unwrap_or_default() {
            source @ Value::Map(_) => heap.write_json(&source, self.source_bytes),
            other => {
                Err(Fault::illegal(format!("[ctx._source] must be a Map, not [{}]", other.kind())))
            }
        }
    }
}

fn metadata<'a>(input: &Input<'a>) -> [(&'static str, Value<'a>); 6] {
    let long = |n: u64| Value::from(i64::try_from(n).unwrap_or(i64::MAX));
    [
        ("_index", input.index.into()),
        ("_type", input.doc_type.into()),
        ("_id", input.id.into()),
        ("_version", input.version.map_or(Value::Null, long)),
        ("_routing", input.routing.map_or(Value::Null, Value::from)),
        ("_now", long(input.now_ms)),
    ]
}
