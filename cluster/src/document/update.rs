//! Computes the effect of an update, from a partial document, a script or an upsert.

use pawl_proto::rejection::Reason;
use pawl_proto::update::Change;
use pawl_proto::{Document, Empty, Operation, Script, ScriptFailure, Update};
use pawl_script::{Phase, ScriptError, ScriptInput, UpdateAction, panic_guard};

use super::write::WriteIntent;
use super::{OperationContext, ScriptCache, merge, routing};

/// Reading and writing this many bytes of JSON costs about as much as one script step.
pub(super) const BYTES_PER_STEP: usize = 16;

/// Applies an update to the `live` document, or to its upsert if there is no live document.
pub(super) fn intent(
    operation: &Operation,
    update: &Update,
    live: Option<&Document>,
    context: &mut OperationContext<'_>,
) -> Result<WriteIntent, Reason> {
    let source = live.and_then(|document| document.source.as_ref()).or(update.upsert.as_ref());
    let source = source.ok_or(Reason::DocumentMissing(Empty {}))?;
    *context.steps += (source.len() / BYTES_PER_STEP) as u64;

    match &update.change {
        Some(Change::Doc(_)) if live.is_none() => Ok(WriteIntent::Store(source.clone())),
        Some(Change::Doc(patch)) => match merge::merge(source, patch, context.steps) {
            Ok(Some(merged)) => Ok(WriteIntent::Store(merged.into())),
            Ok(None) if update.detect_noop => Ok(WriteIntent::Noop),
            Ok(None) => Ok(WriteIntent::Store(source.clone())),
            Err(error) => Err(Reason::Malformed(error.to_string())),
        },
        Some(Change::Script(script)) => {
            // Compile the script even if the upsert will skip it, so that a broken script fails on
            // the first request rather than on the second.
            let compiled = compile(script, context.scripts, context.steps)?;
            if live.is_none() && !update.scripted_upsert {
                return Ok(WriteIntent::Store(source.clone()));
            }

            let input = ScriptInput {
                source,
                params: &script.params,
                index: &context.index.name,
                doc_type: &operation.doc_type,
                id: &operation.id,
                routing: routing::after_write(operation, live),
                version: live.map(|document| document.version.0),
                now_ms: context.inputs.now_ms,
                creating: live.is_none(),
                groovy: script.groovy,
                by_query: script.by_query,
                seed: context.inputs.seed,
            };
            let script_result =
                panic_guard::catch_panic(Phase::Run, || compiled.run(&input, context.steps));
            Ok(match script_result.map_err(rejection_reason)? {
                UpdateAction::Index(source) => WriteIntent::Store(source.into()),
                UpdateAction::Delete if live.is_some() => WriteIntent::Delete,
                UpdateAction::Delete | UpdateAction::Noop => WriteIntent::Noop,
            })
        }
        None => Err(Reason::Malformed("an update needs a doc or a script".into())),
    }
}

pub(super) fn compile<'a>(
    script: &Script,
    cache: &'a mut ScriptCache,
    steps: &mut u64,
) -> Result<&'a pawl_script::Script, Reason> {
    let text = str::from_utf8(&script.source).map_err(|it| Reason::Malformed(it.to_string()))?;
    cache.compile(text, steps).map_err(rejection_reason)
}

pub(super) fn rejection_reason(error: ScriptError) -> Reason {
    if error.phase == Phase::Store {
        return Reason::Malformed(error.message);
    }
    Reason::ScriptFailed(ScriptFailure {
        while_compiling: matches!(error.phase, Phase::Compile),
        class: error.class,
        message: error.message,
        offset: error.offset as u64,
    })
}
