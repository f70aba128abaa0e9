//! Authentication, and the privilege that each route requires.
//!
//! `credentials` parses the `Authorization` header, and verifies it against the accounts in the
//! catalog. `passwords` does the slow password hashing. [`route_privileges`] maps each route to a
//! privilege. The `authorize` layer above combines these to admit or reject a request.

mod credentials;
mod passwords;
pub(crate) mod route_privileges;

pub(crate) use credentials::{Caller, Credentials, generate_api_key};
pub(crate) use passwords::{PasswordHasher, check_password, hash_password};
