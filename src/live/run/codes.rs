//! The findings of `run`.

use crate::base::catalogue;

catalogue! {
    NOT_A_COMMAND_STORE = Error, "not-a-command-store", "`run` can continue only its own stores, and this one has slots", "name a new folder for the store";
    RESUME_NEEDED = Error, "resume-needed", "The last run did not end cleanly", "add --resume, which records a recovery as the owner's decision and goes on";
    REPLAY_UNDECIDED = Error, "replay-undecided", "attestor cannot know which kept replies the command should get", "choose with --replay; a wrong guess could count a sample twice, or pass an old result off as new";
    JOB_UNDECIDED = Error, "job-undecided", "attestor cannot know which job the run belongs to", "choose one of the lines below";
    INPUTS_DIFFER = Error, "inputs-differ", "With --offline --result, a file on the command line is not the one that gave that result", "get that file as it was, or leave --result out to try this one on the same replies";
    ALLOWANCE_LOWERED = Error, "allowance-lowered", "The allowance that was given is below the store's", "an allowance is never lowered; give the store's own, leave it out, or use a new store";
    ALLOWANCE_SPENT = Error, "allowance-spent", "The allowance cannot cover another call", "run the same line with a higher --allowance, and with --stop-at for what you mean to spend";
    BUDGET_SPENT = Error, "budget-spent", "The budget that the store shares cannot cover another call", "raise it with `attestor budget`, and run the same line again";
    BUDGET_UNUSABLE = Error, "budget-unusable", "The budget's file is missing, damaged or locked", "nothing is bought without it; try again if it was locked, or give --budget its new place, or a new file that `attestor budget` has made";
    CALLS_STARVED = Error, "calls-starved", "Calls waited for room in the allowance, and that may have changed the result", "run the same line with a higher --allowance, and with --stop-at for what you mean to spend";
    STOP_REACHED = Error, "stop-reached", "The store has spent what --stop-at allows", "run the same line with a higher --stop-at, and an --allowance above that";
    STORE_LOST = Error, "store-lost", "The store's files were deleted or replaced during a run", "nothing more was sent; the store may now lack some of the bill, so go on in a new store; `attestor reconcile` totals the copied ledger, if you name that file";
    REPLIES_LOST = Error, "replies-lost", "Replies were paid for, and could not be written to the store", "what was reserved stays held, and the next run pays again";
    RUN_EXPIRED = Error, "run-expired", "The store's deadline has passed", "nothing more is sent; --offline still serves the kept replies";
    DEADLINE_CHANGED = Error, "deadline-changed", "The config's deadline is not the store's", "a deadline is fixed when the store is made; leave it out, or use a new store";
    RUN_FAILED = Error, "run-failed", "The store could not be read or written during a run", "nothing more was sent; once the cause is fixed, run the same line with --resume";
    REQUEST_REFUSED = Error, "request-refused", "The gateway refused some of the command's requests", "the message says why; an option that it names goes before the `--`, and a setting into a TOML file that you give with --config";
    REPLY_NOT_KEPT = Error, "reply-not-kept", "With --offline, a request matched no kept reply", "the command, its input or its model is not what was run, or its prompts change from run to run";
    CALLS_WAITING = Warning, "calls-waiting", "Calls waited for room in the allowance", "give a higher --allowance, and --stop-at for what you mean to spend";
    SHARE_STALE = Warning, "share-stale", "A run could not enter its final total in its budget", "the store's own books are whole, and its next run enters them";
    NO_CALLS = Warning, "no-calls", "No call reached the gateway", "if the command got an answer from a model, that call had no cap; name the model's address with --meter HOST:PORT";
    RESULT_UNWRITTEN = Warning, "result-unwritten", "The command wrote nothing new where --result points", "no file there is bound to this run; check the path";
    PROMPTS_CHANGED = Warning, "prompts-changed", "New calls are bought while kept replies go unused", "the prompts probably change from run to run; seed any shuffle, and mask ids, times and paths with a pattern under replay.ignore in --config";
    BUYING_AGAIN = Warning, "buying-again", "A run is buying a reply that an earlier run got", "to reuse such replies, stop the run and add --replay own or --replay all";
    BOUGHT_AGAIN = Note, "bought-again", "A run bought replies that earlier runs had got", "that is right for new samples; otherwise --replay own or --replay all would have reused them";
    INPUTS_CHANGED = Warning, "inputs-changed", "With --offline, a file on the command line is not the one that the run had", "the result may differ for that reason alone";
    PROCESSES_LEFT = Warning, "processes-left", "The command ended, and left processes running", "the gateway ends with the command, so they can make no more connections; have the command wait for them, or start them before attestor";
    REPLIES_IN_SURPLUS = Error, "replies-in-surplus", "An offline run had several kept replies to choose from", "its result may not be the original; if it is another job's that you mean, name that with --job or --result";
}
