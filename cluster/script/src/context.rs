//! Builds `ctx` and `params` before a run, and reads the update action from `ctx` afterwards.

use crate::data::{Heap, KeyOrder, MapId, Value};
use crate::error::{Fault, InterpResult};
use crate::{ScriptInput, UpdateAction};

/// The `ctx` and `params` maps, which are a script's only interface to the document and the
/// request.
pub struct UpdateContext<'a> {
    pub ctx: MapId,
    pub params: MapId,
    metadata: [(&'static str, Value<'a>); 6],
    source_bytes: usize,
    is_creating: bool,
    by_query: bool,
}

impl<'a> UpdateContext<'a> {
    pub fn new(heap: &mut Heap<'a>, input: &ScriptInput<'a>) -> InterpResult<Self> {
        // Elasticsearch preserves field order only for a document that `_update` has fetched.
        let order =
            if input.creating || input.by_query { KeyOrder::Hash } else { KeyOrder::Insertion };
        let source = heap.read_object(input.source, order)?;
        let params = read_params(heap, input.params)?;

        let metadata = metadata(input);
        let op = if input.creating { "create" } else { "index" };
        let writable = [("_source", source.into()), ("op", op.into())];
        let ctx = heap.new_record(writable.into_iter().chain(metadata.clone()))?;
        Ok(UpdateContext {
            ctx,
            params,
            metadata,
            source_bytes: input.source.len(),
            is_creating: input.creating,
            by_query: input.by_query,
        })
    }

    /// Returns the action that the finished script has selected through `ctx`.
    pub fn action(&self, heap: &mut Heap<'a>) -> InterpResult<UpdateAction> {
        self.check_metadata(heap)?;
        if self.by_query {
            self.check_no_new_fields(heap)?;
        }
        self.selected_action(heap)
    }

    /// Like [`Self::action`], but ignores all of `ctx` except `op` and `_source`.
    pub fn selected_action(&self, heap: &mut Heap<'a>) -> InterpResult<UpdateAction> {
        let op = heap.get(self.ctx, "op")?.unwrap_or_default();
        match &*heap.display(&op)? {
            "create" if !self.is_creating => Err(Fault::illegal_argument(
                "[ctx.op] cannot be [create], since the document exists",
            )),
            "index" | "create" => self.source(heap).map(UpdateAction::Index),
            "delete" => Ok(UpdateAction::Delete),
            "noop" | "none" => Ok(UpdateAction::Noop),
            other if self.by_query => Err(Fault::illegal_argument(format!(
                "Operation type [{other}] not allowed, only [noop, index, delete] are allowed"
            ))),
            other => Err(Fault::illegal_argument(format!(
                "[ctx.op] must be index, create, delete, noop or none, not [{other}]"
            ))),
        }
    }

    /// Fails if the script has changed the document's metadata. An update cannot move a document or
    /// set its version, and ignoring the change would hide that from the user.
    fn check_metadata(&self, heap: &mut Heap<'a>) -> InterpResult<()> {
        for (name, before) in &self.metadata {
            let after = heap.get(self.ctx, name)?.unwrap_or_default();
            if !heap.equals(before, &after)? {
                return Err(Fault::illegal_argument(match self.by_query {
                    true => format!("Modifying [{name}] not allowed"),
                    false => format!("[ctx.{name}] cannot be changed"),
                }));
            }
        }
        Ok(())
    }

    /// Fails if the script has added a field to `ctx`.
    pub fn check_no_new_fields(&self, heap: &mut Heap<'a>) -> InterpResult<()> {
        let is_known_field = |name: &str| {
            ["_source", "op"].contains(&name) || self.metadata.iter().any(|it| it.0 == name)
        };
        for (key, _) in heap.copy_stored_fields(self.ctx)? {
            let name: &str = &heap.display(&key)?;
            if !is_known_field(name) {
                return Err(Fault::illegal_argument(format!(
                    "Invalid fields added to context [{name}]"
                )));
            }
        }
        Ok(())
    }

    fn source(&self, heap: &mut Heap<'a>) -> InterpResult<Vec<u8>> {
        match heap.get(self.ctx, "_source")?.unwrap_or_default() {
            source @ Value::Map(_) => heap.write_json(&source, self.source_bytes),
            other => Err(Fault::illegal_argument(format!(
                "[ctx._source] must be a Map, not [{}]",
                other.kind()
            ))),
        }
    }
}

fn metadata<'a>(input: &ScriptInput<'a>) -> [(&'static str, Value<'a>); 6] {
    [
        ("_index", input.index.into()),
        ("_type", input.doc_type.into()),
        ("_id", input.id.into()),
        ("_version", input.version.map_or(Value::Null, long)),
        ("_routing", input.routing.map_or(Value::Null, Value::from)),
        ("_now", long(input.now_ms)),
    ]
}

pub fn read_params<'a>(heap: &mut Heap<'a>, json: &'a [u8]) -> InterpResult<MapId> {
    match json {
        [] => heap.new_map(KeyOrder::Hash),
        json => heap.read_object(json, KeyOrder::Hash),
    }
}

pub fn long<'a>(number: u64) -> Value<'a> {
    Value::from(i64::try_from(number).unwrap_or(i64::MAX))
}
