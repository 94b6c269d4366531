//! The findings about Inspect AI runs.

use crate::base::catalogue;

catalogue! {
    // Logs
    LOG_DAMAGED = Error, "log-damaged", "A member of an Inspect log cannot be read", "its calls are missing from the totals unless the trace shows them; compare the log with a copy that you trust";
    LOG_UNREADABLE = Error, "log-unreadable", "A log in the folder cannot be read at all", "its calls are in no total; copy it again, or move it out of the folder if it is not a log";
    LOG_CUT = Open, "log-cut", "The end of an Inspect log is missing", "keep the file as it is; if it is a copy, copy it again";
    LOG_UNENDED = Open, "log-unended", "The newest Inspect log has no final status", "`attestor slots` shows how to finish it";
    LOG_NOT_GIVEN = Warning, "log-not-given", "The task has another run, whose log was not named", "name the folder of logs, or every log of the task";
    LOG_DELETED = Warning, "log-deleted", "`inspect eval-set` deleted the log of an earlier run", "the totals lack that run's unfinished samples, so they are a lower bound; --no-retry-cleanup keeps such logs";
    LOG_STOPPED_EARLY = Open, "log-stopped-early", "A run failed or was cancelled before it reached all its samples", "`attestor slots` shows how to finish it";
    LOG_WITHOUT_SAMPLES = Warning, "log-without-samples", "Inspect was told to log no samples", "a slot that is listed as unfinished may have finished; `inspect view` shows the run's own totals";
    LOG_RECOVERED = Note, "log-recovered", "Inspect's own recovery wrote this log", "to see which samples were still running, give attestor the crashed log and its buffer";

    // Buffers
    BUFFER_DAMAGED = Error, "buffer-damaged", "A sample buffer cannot be read in full", "copy the database and its -wal file again, together, and do not open them with SQLite";
    BUFFER_MISSING = Warning, "buffer-missing", "A run that did not end has no sample buffer", "name a copy with --buffer; Inspect deletes the buffer when it recovers the log, or after three days";
    BUFFER_WAL_MISSING = Warning, "buffer-wal-missing", "A sample buffer has no write-ahead log, so it may be stale", "put the -wal file beside it; if SQLite or Inspect has opened the buffer since, the file was merged into it and nothing is lost";
    BUFFER_UNLINKED = Warning, "buffer-unlinked", "A sample buffer was renamed, so nothing ties it to a log", "keep Inspect's name for it: LOG.eval.PID.db";
    BUFFER_ONLY_COPY = Warning, "buffer-only-copy", "Finished samples are in the sample buffer and in no log", "copy the buffer before you run Inspect again";

    // Traces
    CALLS_REPLAYED = Note, "calls-replayed", "Some calls in a log were replays, and are left out of what was spent", "`attestor reconcile` on that store gives what all its runs paid";
    TRACE_MISSING = Warning, "trace-missing", "No trace log covers a run", "name a copy with --trace; Inspect keeps only its ten newest traces, and those of its older releases do not say which task made a call";
    TRACE_FOREIGN = Warning, "trace-foreign", "A trace log does not show this task being run, and was not used", "the right trace is trace-PID.log, with the PID that is in the buffer's name";
    TRACE_INCOMPLETE = Warning, "trace-incomplete", "A trace log is cut, or lacks calls that other evidence shows", "it proves no sample unsent; if it is a copy, copy it again";
    TRACE_SHARED = Warning, "trace-shared", "A trace log holds several evals, or calls that name no sample", "it proves no sample unsent; check the provider's invoice before you run one again";
    TRACE_OUTSIDE = Warning, "trace-outside", "The process made calls before or after the eval", "they are in no total, so the totals are a lower bound; check the provider's invoice";

    // Money
    TOTAL_INCOMPLETE = Open, "total-incomplete", "Calls may have been made that none of Inspect's files shows", "the totals are a lower bound; check the provider's invoice";
    PRICE_MISSING = Warning, "price-missing", "Inspect recorded no cost for a model", "give --prices a price list that has the model, under Inspect's name for it if no other fits";
    PRICED_AFTERWARDS = Note, "priced-afterwards", "Costs were worked out from tokens and a price list", "they are at the list's standard rates; discounts, service tiers and fees for tools are not in them";
    CALL_BOUND_LOW = Warning, "call-bound-low", "An answered call cost more than `--max-call-usd`", "raise --max-call-usd; attestor ignores it for a model that has cost more than that";
    PRICES_CACHED = Note, "prices-cached", "The price list that `run` fetched has priced Inspect's calls", "name another with --prices, which `verify` and `attest` need in any case";

    // Processes and next steps
    RUN_ALIVE = Warning, "run-alive", "Inspect is still running the task", "wait until it has ended before you act on this";
    PID_REUSED = Note, "pid-reused", "A process has the run's id, but none of its files open", "it is taken for another program; make sure that the run has stopped";
    IDS_SHUFFLED = Warning, "ids-shuffled", "Sample ids are positions in a shuffled dataset", "no id is offered as safe, and a retry pays for every sample again; give each sample an id in the task";
    ID_UNSELECTABLE = Note, "id-unselectable", "A sample is safe to run again, but `--sample-id` cannot name it alone", "filter the dataset in the task instead";
    LOG_NOT_RECOVERABLE = Error, "log-not-recoverable", "`recover` was given an Inspect log", "`attestor slots` prints the commands that copy the buffer and finish the run";
}
