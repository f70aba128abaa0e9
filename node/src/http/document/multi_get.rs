//! `_mget`.

use hyper::StatusCode;
use serde_json::value::RawValue;

use super::bulk::{Address, values};
use super::item::{self, Url};
use super::options;
use crate::http::Api;
use crate::http::error::{ApiError, Result};
use crate::http::json::{self, Fields};
use crate::http::params::{Params, Place};
use crate::http::reply::Reply;
use crate::http::request::Request;

pub(in crate::http) async fn multi_get(
    api: &Api,
    mut request: Request<'_>,
    url: Url<'_>,
) -> Result<Reply> {
    let options = options::for_reads(&mut request.params)?;
    let wants_source = item::source_flag(&mut request.params)?.unwrap_or(true);
    let routing = request.params.text("routing")?;
    request.params.finish()?;
    let body = request.required_body()?;
    let (mut items, mut operations) = (Vec::new(), Vec::new());
    for (number, fields) in documents(&body).map_err(unreadable)?.into_iter().enumerate() {
        let mut values = values(fields).map_err(unreadable)?;
        if values.iter().all(|(name, _)| name != "routing") {
            values.extend(routing.clone().map(|routing| ("routing".into(), routing)));
        }
        let mut params = Params::new(Place::Document(number), values);
        let address = Address::read(&mut params)?;
        let url = address.under(url);
        if let Some((name, _)) =
            [("index", url.index), ("id", url.id)].iter().find(|it| it.1.is_none())
        {
            return Err(ApiError::invalid(format!("{name} is missing for doc {number}")));
        }
        let (item, operation) = item::read(url, &mut params, wants_source)?;
        items.push(item);
        operations.push(operation);
        tokio::task::coop::consume_budget().await;
    }
    if items.is_empty() {
        return Err(ApiError::invalid("no documents to get"));
    }
    let responses = api.client.run(operations, options).await;
    Ok(Reply::object(StatusCode::OK, |out| {
        out.objects("docs", items.iter().zip(responses), |out, (item, response)| {
            match item.found(response) {
                Ok(found) => item.write_found(found.as_ref(), out),
                Err(error) => {
                    item.write_address(out);
                    out.field("error", error.to_json_with_root());
                }
            }
        });
    }))
}

/// The fields of each document that the body asks for, in `docs` or in `ids`.
fn documents(body: &[u8]) -> std::result::Result<Vec<Fields<'_>>, String> {
    let mut documents = Vec::new();
    for (name, list) in json::check_object(body, 0).and_then(json::fields)? {
        let list: Option<Vec<&RawValue>> = serde_json::from_str(list.get()).ok();
        match (&*name, list) {
            ("ids", Some(ids)) => {
                documents.extend(ids.into_iter().map(|id| vec![("_id".into(), id)]))
            }
            ("docs", Some(docs)) => {
                for document in docs {
                    documents.push(json::fields(document.get())?);
                }
            }
            ("ids" | "docs", None) => return Err(format!("[{name}] must be an array")),
            _ => return Err(format!("unknown key [{name}], expected [docs] or [ids]")),
        }
    }
    Ok(documents)
}

fn unreadable(cause: String) -> ApiError {
    ApiError::bad("parsing_exception", cause)
}
