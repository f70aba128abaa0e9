//! Parses and verifies the `Authorization` header, which holds a password (`Basic`) or an API key
//! (`ApiKey`).

use std::fmt;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, StatusCode};
use pawl_cluster::{Client, Privileges};
use pawl_proto::{Accounts, ApiKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::passwords::{PasswordHasher, random_bytes};
use crate::http::wire::error::{ApiError, Result};

/// The authenticated sender of a request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Caller {
    /// Authentication is disabled.
    Anyone,
    User(String),
    /// An API key, identified by its id.
    Key(String),
}

impl Caller {
    /// Returns the caller's privileges under the current `accounts`, or `None` if the credentials
    /// that were verified against `authenticated_with` are no longer valid.
    pub fn current_privileges(
        &self,
        authenticated_with: &Accounts,
        accounts: &Accounts,
        client: &Client,
    ) -> Option<Privileges> {
        match self {
            Self::Anyone => None,
            Self::User(name) => {
                let (user, authenticated_user) =
                    (accounts.users.get(name)?, authenticated_with.users.get(name)?);
                let is_same_password = user.password == authenticated_user.password;
                is_same_password.then(|| Privileges::from_roles(&user.roles, accounts))
            }
            Self::Key(id) => {
                let key = accounts.keys.get(id).filter(|key| !has_expired(key, client))?;
                Some(Privileges::from_key(key, accounts))
            }
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => f.write_str("the caller"),
            Self::User(name) => write!(f, "the user [{name}]"),
            Self::Key(id) => write!(f, "the API key [{id}]"),
        }
    }
}

/// Credentials that have not been verified yet. The type implements neither `Debug` nor `Display`,
/// so that the secret cannot be logged.
pub(crate) struct Credentials {
    is_api_key: bool,
    name: String,
    secret: Vec<u8>,
}

impl Credentials {
    pub fn from_headers(headers: &HeaderMap) -> Result<Self> {
        let header = headers
            .get(AUTHORIZATION)
            .ok_or_else(|| unauthorized("missing authentication credentials"))?;
        header.to_str().ok().and_then(Self::parse).ok_or_else(|| {
            unauthorized(
                "the Authorization header must be Basic or ApiKey, with name:secret in base64",
            )
        })
    }

    fn parse(header: &str) -> Option<Self> {
        let (scheme, encoded) = header.split_once(' ')?;
        let is_api_key = scheme.eq_ignore_ascii_case("ApiKey");
        let mut name = BASE64_STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('=')).ok()?;
        let secret = name.split_off(memchr::memchr(b':', &name)? + 1);
        name.pop();
        let name = String::from_utf8(name).ok()?;
        (is_api_key || scheme.eq_ignore_ascii_case("Basic")).then_some(Self {
            is_api_key,
            name,
            secret,
        })
    }

    /// Returns the caller and its privileges. The error does not reveal whether the name or the
    /// secret was wrong.
    pub async fn verify(
        self,
        accounts: &Accounts,
        passwords: &PasswordHasher,
        client: &Client,
    ) -> Result<(Caller, Privileges)> {
        let Self { is_api_key, name, secret } = self;
        if is_api_key {
            // The comparison need not take constant time. Its timing can leak only the hash, and
            // the secret cannot be recovered from that.
            let key = accounts.keys.get(&name).filter(|key| key.hash == Sha256::digest(secret)[..]);
            return match key
                .ok_or_else(|| unauthorized("unable to authenticate with this API key"))?
            {
                key if has_expired(key, client) => Err(unauthorized("the API key has expired")),
                key => Ok((Caller::Key(name), Privileges::from_key(key, accounts))),
            };
        }

        let user = accounts.users.get(&name);
        let password_matches = passwords.verify(&name, user.map(|it| &it.password), secret).await?;
        match user {
            Some(user) if password_matches => {
                Ok((Caller::User(name), Privileges::from_roles(&user.roles, accounts)))
            }
            _ => Err(unauthorized("unable to authenticate with this name and password")),
        }
    }
}

/// Generates an API key. Returns its id, its secret, and the hash of the secret, which is stored in
/// place of the secret. A fast hash is enough, because the secret is 192 random bits.
pub(crate) fn generate_api_key() -> (String, String, Bytes) {
    let id = BASE64_URL_SAFE_NO_PAD.encode(random_bytes::<15>());
    let secret = BASE64_URL_SAFE_NO_PAD.encode(random_bytes::<24>());
    let hash = Sha256::digest(&secret).to_vec().into();
    (id, secret, hash)
}

/// If the members' clocks disagree, a key has expired only once the earliest of them says so.
fn has_expired(key: &ApiKey, client: &Client) -> bool {
    key.expires_ms.is_some_and(|at_ms| at_ms <= *client.possible_wall_ms().start())
}

fn unauthorized(reason: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "security_exception", reason)
}
