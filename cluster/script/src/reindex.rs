//! Reads the result of a reindex's script, which may also change the document's address and version.

use crate::UpdateAction;
use crate::context::UpdateContext;
use crate::data::{Heap, Value};
use crate::error::{Fault, InterpResult};

/// What the script of a reindex has chosen for one document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReindexOutput {
    /// The action on the destination.
    pub action: UpdateAction,
    /// `ctx._index`.
    pub index: String,
    /// `ctx._type`.
    pub doc_type: String,
    /// `ctx._id`, or `None` for a generated id.
    pub id: Option<String>,
    /// `ctx._routing`.
    pub routing: Option<String>,
    /// `ctx._version`, or `None` for a write without a version.
    pub version: Option<u64>,
}

pub fn output<'a>(context: &UpdateContext<'a>, heap: &mut Heap<'a>) -> InterpResult<ReindexOutput> {
    context.check_no_new_fields(heap)?;
    let mut text = |name: &str| -> InterpResult<Option<String>> {
        match heap.get(context.ctx, name)?.unwrap_or_default() {
            Value::Null => Ok(None),
            value => Ok(Some((*heap.display(&value)?).to_owned())),
        }
    };
    let missing = |name| Fault::illegal_argument(format!("[ctx.{name}] must not be null"));
    let index = text("_index")?.ok_or_else(|| missing("_index"))?;
    let doc_type = text("_type")?.ok_or_else(|| missing("_type"))?;
    let id = text("_id")?;
    let routing = text("_routing")?;
    let version = text("_version")?.map(|version| {
        let number = version.parse::<i64>().ok().and_then(|it| u64::try_from(it).ok());
        number.ok_or_else(|| {
            Fault::illegal_argument(
                "[ctx._version] must be null, or a whole number from 0 to 2^63 - 1",
            )
        })
    });
    let version = version.transpose()?;
    Ok(ReindexOutput {
        action: context.selected_action(heap)?,
        index,
        doc_type,
        id,
        routing,
        version,
    })
}
