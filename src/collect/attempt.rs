//! A live attempt, and how the keeper ends it: with a row, a failure or a release.

use std::process::ExitStatus;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::codes;
use super::keeper::Keeper;
use super::preparation::Preparation;
use super::worker::WorkerProcess;
use crate::base::label;
use crate::format::{ErrorClass, FILE_BYTES_MAX, Failure, Row, SlotId, Stage};
use crate::record::AttemptEnding;
use crate::report::Stop;

pub struct Attempt {
    pub worker: u32,
    pub process: Option<WorkerProcess>,
    pub began: Instant,
    /// When it last had a call in flight, or its worker ended.
    pub idle_since: Instant,
    pub exit: Option<Result<ExitStatus, String>>,
    pub preparation: Preparation,
    pub in_flight: usize,
    pub abandon: watch::Sender<bool>,
    /// It fails for this reason, whatever its worker does next.
    pub doomed: Option<(ErrorClass, String)>,
    /// An orderly stop has refused it a call, or killed its worker.
    pub cut_short: bool,
    /// The calls that money or a stop has refused it.
    pub refused_calls: u32,
    /// The last thing that went wrong with a call, which may be why its worker fails.
    pub setback: Option<(ErrorClass, String)>,
}

impl Attempt {
    /// Why it makes no row.
    fn failure(&mut self) -> Option<(ErrorClass, String)> {
        let ending = match self.exit.as_ref()? {
            _ if self.doomed.is_some() => return self.doomed.take(),
            Ok(status) if status.success() && !self.preparation.is_under_way() => return None,
            Ok(status) if status.success() => {
                "its worker ended without finishing its preparation".to_owned()
            }
            Ok(status) => format!("its worker ended with {status}"),
            Err(reason) => format!("its worker {reason}"),
        };
        Some(
            self.setback
                .take()
                .map_or((ErrorClass::Runtime, ending.clone()), |(class, setback)| {
                    (class, format!("{ending}, after {setback}"))
                }),
        )
    }
}

impl Keeper<'_> {
    /// An attempt ends when its worker has, and its last call is settled.
    pub fn end_attempts(&mut self) {
        let over: Vec<_> = self
            .attempts
            .extract_if(|_, attempt| attempt.exit.is_some() && attempt.in_flight == 0)
            .collect();
        for (slot, attempt) in over {
            if self.storage_failure.is_none() {
                self.guarded(|keeper| keeper.end(slot, attempt));
            }
        }
    }

    fn end(&mut self, slot: SlotId, mut attempt: Attempt) -> Result<()> {
        if attempt.cut_short && attempt.doomed.is_none() && self.segment.may_release(slot) {
            self.tally.released += 1;
            return self.segment.end(slot, AttemptEnding::Released);
        }
        let key = self.segment.journal.plan.slots[slot];
        let row = match attempt.failure() {
            Some(failure) => Err(failure),
            None => self.row(slot, &mut attempt)?,
        };
        match row {
            Ok(row) => {
                if !self
                    .segment
                    .billable_calls(slot)
                    .any(|call| call.stage == Some(Stage::Answer) && call.cost.is_some())
                {
                    self.warn(codes::ROW_WITHOUT_ANSWER.says(format!(
                        "{key} made its row without an answer call that was settled"
                    )));
                }
                if attempt.refused_calls > 0 {
                    self.warn(
                        codes::ROW_AFTER_REFUSAL
                            .says(format!("{key} made its row although a call of its was refused")),
                    );
                }
                self.tally.completed += 1;
                self.bar.inc(1);
                self.segment.complete(slot, &row)
            }
            Err((class, reason)) => {
                self.warn(codes::SLOT_FAILED.says(format!("{key} failed: {reason}")));
                self.tally.failed += 1;
                if self.tally.failed >= self.config.max_failures {
                    self.stop_starting(Stop::Failures);
                }
                let stage = if attempt.preparation.is_under_way() {
                    Stage::Formation
                } else {
                    Stage::Answer
                };
                self.segment.end(
                    slot,
                    AttemptEnding::Failed(Failure { stage, class }, Some(label(&reason))),
                )
            }
        }
    }

    /// The output is the worker's JSON, digit for digit, or else its text.
    fn row(
        &mut self,
        slot: SlotId,
        attempt: &mut Attempt,
    ) -> Result<Result<Vec<u8>, (ErrorClass, String)>> {
        #[derive(Serialize)]
        struct Measurement<T> {
            refused_calls: u32,
            output: T,
        }
        let stdout = attempt
            .process
            .as_mut()
            .map(WorkerProcess::stdout)
            .transpose()
            .context("cannot read the worker's output")?
            .unwrap_or_default();
        let (text, replayed) = (String::from_utf8_lossy(&stdout), attempt.preparation.replayed());
        let refused_calls = attempt.refused_calls;
        let output = serde_json::from_str::<&RawValue>(&text).ok();
        let as_json = output
            .map(|output| {
                self.segment.row(slot, replayed, None, &Measurement { refused_calls, output })
            })
            .transpose()?;
        let row = match as_json.filter(|row| Row::decode(row).is_ok()) {
            Some(row) => row,
            None => self.segment.row(
                slot,
                replayed,
                None,
                &Measurement { refused_calls, output: text.trim_end_matches(['\n', '\r']) },
            )?,
        };
        let too_large = stdout.len().max(row.len()) as u64 > FILE_BYTES_MAX;
        Ok(if too_large {
            Err((ErrorClass::Value, "its output does not fit a row's 16 MiB".into()))
        } else {
            Ok(row)
        })
    }
}
