//! Hashes and verifies passwords with PBKDF2.
//!
//! PBKDF2 is slow by design, but HTTP clients send their password with every request. So
//! [`PasswordHasher`] keeps a fast digest of each user's last verified password in memory, and runs
//! PBKDF2 only on a cache miss. It computes one hash at a time, behind a bounded queue, so a flood
//! of wrong passwords occupies at most one core and does not delay cached users.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use pawl_cluster::host::Workers;
use pawl_cluster::limits::MAX_QUEUED_PASSWORD_CHECKS;
use pawl_proto::PasswordHash;
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use ring::rand::SystemRandom;
use sha2::digest::Output;
use sha2::{Digest, Sha256};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::http::wire::error::{ApiError, Result};

const ITERATIONS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();
/// The same minimum as in Elasticsearch, so that migrated users can keep their passwords.
const MIN_PASSWORD_CHARS: usize = 6;
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn check_password(password: &str) -> std::result::Result<(), String> {
    match password.chars().count() {
        MIN_PASSWORD_CHARS.. => Ok(()),
        _ => Err(format!("a password must have at least {MIN_PASSWORD_CHARS} characters")),
    }
}

/// Hashes a password with a new salt. This blocks for a large fraction of a second.
pub(crate) fn hash_password(password: &str) -> PasswordHash {
    let (salt, mut hash) = (random_bytes::<16>().to_vec(), vec![0; 32]);
    pbkdf2::derive(PBKDF2_HMAC_SHA256, ITERATIONS, &salt, password.as_bytes(), &mut hash);
    PasswordHash { iterations: ITERATIONS.get(), salt: salt.into(), hash: hash.into() }
}

pub(super) fn random_bytes<const N: usize>() -> [u8; N] {
    ring::rand::generate(&SystemRandom::new())
        .map(|it| it.expose())
        .expect("the system's random number generator works")
}

pub(crate) struct PasswordHasher {
    workers: Arc<dyn Workers>,
    /// For each user, the stored hash and a fast digest of the password that matched it. Changing
    /// the password changes the hash, which invalidates the entry.
    verified: Mutex<BTreeMap<String, (Bytes, Output<Sha256>)>>,
    /// Allows one hash at a time, so that hashing uses at most one core.
    hash_slot: Arc<Semaphore>,
    /// Bounds the number of requests that wait for `hash_slot`.
    queue: Semaphore,
    warned_at: Mutex<Option<Instant>>,
}

impl PasswordHasher {
    pub fn new(workers: Arc<dyn Workers>) -> Self {
        let hash_slot = Semaphore::new(1).into();
        let queue = Semaphore::new(MAX_QUEUED_PASSWORD_CHECKS);
        Self { workers, verified: Mutex::default(), hash_slot, queue, warned_at: Mutex::default() }
    }

    pub async fn hash(&self, password: String) -> Result<PasswordHash> {
        let permit = self.acquire_permit().await?;
        Ok(self.run_on_worker(permit, move || hash_password(&password)).await)
    }

    /// Returns whether `password` matches the `stored` hash. An unknown user has no hash, and is
    /// checked against a dummy, so that the response time does not reveal which users exist.
    pub async fn verify(
        &self,
        user: &str,
        stored: Option<&PasswordHash>,
        password: Vec<u8>,
    ) -> Result<bool> {
        let dummy_hash = || PasswordHash {
            iterations: ITERATIONS.get(),
            hash: vec![0; 32].into(),
            ..Default::default()
        };
        // Never log an unknown user name: it may be a password that was typed in the wrong field.
        let loggable_user = stored.map(|_| user);
        let stored = stored.cloned().unwrap_or_else(dummy_hash);

        let hash = stored.hash.clone();
        let digest = Sha256::new_with_prefix(&hash).chain_update(&password).finalize();
        let check_cache =
            || lock(&self.verified).get(user).filter(|it| it.0 == hash).map(|it| it.1 == digest);
        match check_cache() {
            Some(true) => return Ok(true),
            // Log the failure now. A guesser learns from the delay alone that the password is
            // wrong, and may disconnect before the hash is computed.
            Some(false) => self.log_failure(loggable_user),
            None => {}
        }
        let permit = self.acquire_permit().await?;
        // Check the cache again. A client often opens many connections at once with the same
        // password, and only the first should pay for the hash.
        let is_match = check_cache() == Some(true)
            || self.run_on_worker(permit, move || matches_hash(&stored, &password)).await;
        match is_match {
            true => drop(lock(&self.verified).insert(user.into(), (hash, digest))),
            false => self.log_failure(loggable_user),
        }
        Ok(is_match)
    }

    async fn acquire_permit(&self) -> Result<OwnedSemaphorePermit> {
        let _queue_permit = self.queue.try_acquire().map_err(|_| {
            let reason = format!(
                "this node has reached its limit of {MAX_QUEUED_PASSWORD_CHECKS} queued password checks"
            );
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "es_rejected_execution_exception", reason)
        })?;
        Ok(self.hash_slot.clone().acquire_owned().await.expect("the semaphore is never closed"))
    }

    fn log_failure(&self, user: Option<&str>) {
        let mut warned_at = lock(&self.warned_at);
        if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *warned_at = Some(Instant::now());
            tracing::warn!(user, "password authentication failed");
        }
    }

    /// Runs `work` on a worker thread. The permit moves into the closure, so it is held until the
    /// work ends even if the client disconnects.
    async fn run_on_worker<T: Send + 'static>(
        &self,
        permit: OwnedSemaphorePermit,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.workers.run(move || (work(), permit).0).await
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn matches_hash(PasswordHash { iterations, salt, hash }: &PasswordHash, password: &[u8]) -> bool {
    NonZeroU32::new(*iterations).is_some_and(|count| {
        pbkdf2::verify(PBKDF2_HMAC_SHA256, count, salt, password, hash).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use pawl_cluster::system::OsThreads;

    use super::*;

    #[tokio::test]
    async fn only_a_password_cached_for_this_hash_skips_the_queue() {
        let (passwords, stored) =
            (PasswordHasher::new(Arc::new(OsThreads { cores: 2 })), hash_password("right!"));
        let changed = PasswordHash { hash: vec![1; 32].into(), ..stored.clone() };
        let verify = |stored, password: &str| passwords.verify("u", stored, password.into());
        assert!(verify(Some(&stored), "right!").await.unwrap());
        let _permit = passwords.hash_slot.acquire().await;
        assert!(verify(Some(&stored), "right!").now_or_never().unwrap().unwrap());
        for (stored, password) in
            [(Some(&stored), "wrong!"), (Some(&changed), "right!"), (None, "right!")]
        {
            assert!(verify(stored, password).now_or_never().is_none());
        }
        let _queue_permits = passwords.queue.acquire_many(MAX_QUEUED_PASSWORD_CHECKS as u32).await;
        assert_eq!(verify(Some(&stored), "wrong!").await.unwrap_err().status(), 429);
        assert_eq!(passwords.hash("a new one".into()).await.unwrap_err().status(), 429);
    }
}
