//! Catches the signals that `pawl lock` forwards to the command.

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::task::Poll;

use rustix::process::{Signal, getpgrp};
use rustix::termios::tcgetpgrp;
use tokio::signal::unix::{self, SignalKind};

use super::process_tree;

const RELAYED_SIGNALS: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// Catches the [`RELAYED_SIGNALS`] from the moment it is created.
pub struct SignalRelay {
    streams: Vec<(Signal, unix::Signal)>,
    has_caught: bool,
}

impl SignalRelay {
    /// Installs the handlers. A signal that is currently ignored gets none, so that the command
    /// inherits it as ignored.
    pub fn new() -> io::Result<Self> {
        let catch =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        let not_ignored =
            RELAYED_SIGNALS.into_iter().filter(|signal| !process_tree::ignores(*signal));
        Ok(Self { streams: not_ignored.map(catch).collect::<io::Result<_>>()?, has_caught: false })
    }

    pub fn has_caught(&self) -> bool {
        self.has_caught
    }

    /// Waits for the next signal that the command has not already received.
    ///
    /// A terminal sends Ctrl-C and Ctrl-\ to its whole foreground job. Forwarding those would
    /// deliver them twice, and many programs respond to the second one by exiting without cleaning
    /// up.
    pub async fn next(&mut self) -> Signal {
        loop {
            let signal = poll_fn(|context| {
                let caught = self.streams.iter_mut().find_map(|(signal, stream)| {
                    stream.poll_recv(context).is_ready().then_some(*signal)
                });
                caught.map_or(Poll::Pending, Poll::Ready)
            });
            let signal = signal.await;
            self.has_caught = true;
            if !([Signal::INT, Signal::QUIT].contains(&signal) && is_in_foreground()) {
                return signal;
            }
        }
    }
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(&terminal) == Ok(getpgrp()))
}
