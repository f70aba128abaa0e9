//! A minimal gRPC client for etcd's two ways to lock. The messages declare only the fields that are
//! used here.

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::TcpStream;

use super::LockClient;

/// A flag and a length come before each gRPC message.
const PREFIX_BYTES: usize = 5;
const LEASE_SECONDS: i64 = 600;

/// A connection to one node. Its clones share it, as the users of an etcd client do.
#[derive(Clone)]
pub struct Channel {
    address: String,
    sender: SendRequest<Full<Bytes>>,
}

impl Channel {
    pub async fn connect(url: &str) -> Result<Self> {
        let address = url.trim_start_matches("http://").trim_end_matches('/').to_owned();
        let stream = TcpStream::connect(&address).await.context(format!("cannot reach {url}"))?;
        stream.set_nodelay(true)?;
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { address, sender })
    }

    async fn call<R: Message + Default>(
        &mut self,
        method: &str,
        message: impl Message,
    ) -> Result<R> {
        let mut body = vec![0];
        body.put_u32(message.encoded_len().try_into()?);
        message.encode(&mut body)?;
        let request = hyper::Request::post(format!("http://{}/{method}", self.address))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Full::new(body.into()))?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        let body = body.collect().await?;
        let status = body.trailers().unwrap_or(&head.headers);
        ensure!(status.get("grpc-status").is_some_and(|it| it == "0"), "{method}: {status:?}");
        Ok(R::decode(body.to_bytes().get(PREFIX_BYTES..).context("no message")?)?)
    }
}

/// How an [`EtcdSession`] acquires a lock.
#[derive(Clone, Copy, Debug)]
pub enum LockMethod {
    /// Through the lock service, which queues.
    Service,
    /// By creating a key if it is missing. This is the cheapest possible lock, but it cannot wait.
    Transaction,
}

/// A client with an etcd lease. The lease is granted once, before the measurement starts.
pub struct EtcdSession {
    channel: Channel,
    lease: i64,
    lock_method: LockMethod,
}

impl EtcdSession {
    pub async fn open(mut channel: Channel, lock_method: LockMethod) -> Result<Self> {
        let request = LeaseGrantRequest { ttl: LEASE_SECONDS };
        let granted: LeaseGrantResponse =
            channel.call("etcdserverpb.Lease/LeaseGrant", request).await?;
        Ok(Self { channel, lease: granted.id, lock_method })
    }
}

impl LockClient for EtcdSession {
    async fn acquire(&mut self, name: &str) -> Result<String> {
        let (key, lease) = (name.to_owned(), self.lease);
        if let LockMethod::Service = self.lock_method {
            let request = LockRequest { name: key, lease };
            return Ok(self.channel.call::<LockResponse>("v3lockpb.Lock/Lock", request).await?.key);
        }
        let request = TxnRequest {
            compare: Compare { target: CREATE, key: key.clone(), create_revision: Some(0) },
            success: RequestOp { put: PutRequest { key: key.clone(), lease } },
        };
        let response: TxnResponse = self.channel.call("etcdserverpb.KV/Txn", request).await?;
        ensure!(response.succeeded, "{name} is taken");
        Ok(key)
    }

    async fn release(&mut self, key: String) -> Result<()> {
        let method = match self.lock_method {
            LockMethod::Service => "v3lockpb.Lock/Unlock",
            LockMethod::Transaction => "etcdserverpb.KV/DeleteRange",
        };
        self.channel.call(method, KeyRequest { key }).await
    }
}

#[derive(Message)]
struct LeaseGrantRequest {
    #[prost(int64, tag = "1")]
    ttl: i64,
}

#[derive(Message)]
struct LeaseGrantResponse {
    #[prost(int64, tag = "2")]
    id: i64,
}

#[derive(Message)]
struct LockRequest {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, tag = "2")]
    lease: i64,
}

#[derive(Message)]
struct LockResponse {
    #[prost(string, tag = "2")]
    key: String,
}

/// Both an `UnlockRequest` and a `DeleteRangeRequest`.
#[derive(Message)]
struct KeyRequest {
    #[prost(string, tag = "1")]
    key: String,
}

#[derive(Message)]
struct TxnRequest {
    #[prost(message, required, tag = "1")]
    compare: Compare,
    #[prost(message, required, tag = "2")]
    success: RequestOp,
}

/// The [`Compare::target`] that is the revision at which a key was created.
const CREATE: i32 = 1;

#[derive(Message)]
struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(int64, optional, tag = "5")]
    create_revision: Option<i64>,
}

#[derive(Message)]
struct RequestOp {
    #[prost(message, required, tag = "2")]
    put: PutRequest,
}

#[derive(Message)]
struct PutRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Message)]
struct TxnResponse {
    #[prost(bool, tag = "2")]
    succeeded: bool,
}
