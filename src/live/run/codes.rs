//! The findings of `run`.

use crate::base::catalogue;

catalogue! {
    NOT_A_COMMAND_STORE = Error, "not-a-command-store", "`run` can continue only its own stores, and this one has slots", "name a new folder for the store";
    RESUME_NEEDED = Error, "resume-needed", "The last run did not end cleanly", "add --resume, which records a recovery as the owner's decision and goes on";
    ALLOWANCE_LOWERED = Error, "allowance-lowered", "The allowance that was given is below the store's", "an allowance is never lowered; give the store's own, leave it out, or use a new store";
    ALLOWANCE_SPENT = Error, "allowance-spent", "The allowance cannot cover another call", "run the same line with a higher --allowance; a lower limit on each reply's tokens also makes a call reserve less";
    RUN_EXPIRED = Error, "run-expired", "The store's deadline has passed", "nothing more is sent; --offline still serves the kept replies";
    DEADLINE_CHANGED = Error, "deadline-changed", "The config's deadline is not the store's", "a deadline is fixed when the store is made; leave it out, or use a new store";
    RUN_FAILED = Error, "run-failed", "The store could not be read or written during a run", "nothing more was sent; once the cause is fixed, run the same line with --resume";
    REQUEST_REFUSED = Error, "request-refused", "The gateway refused some of the command's requests", "settings go into a TOML file that you name with --config, and a price list is named with --prices; then run the same line again";
    REPLY_NOT_KEPT = Error, "reply-not-kept", "With --offline, a request matched no kept reply", "the command, its input or its model is not what was run, or its prompts change from run to run";
    NO_CALLS = Warning, "no-calls", "No call reached the gateway", "if the command called a model, it went round attestor, with no cap; it must take its base URL from OPENAI_BASE_URL or ANTHROPIC_BASE_URL";
    PROMPTS_CHANGED = Warning, "prompts-changed", "New calls are bought while kept replies go unused", "the prompts probably change from run to run; seed any shuffle, and mask times and paths with replay.ignore in --config";
    REPLIES_WITHHELD = Warning, "replies-withheld", "A request was bought again, because its kept reply belongs to another command line", "if this command starts again from the beginning, --replay all serves those replies; if it resumes by itself, this is right";
    REPLIES_IN_SURPLUS = Warning, "replies-in-surplus", "An offline run had several kept replies to choose from", "it took those of the newest run, so its result may differ a little from the original";
    MAY_HAVE_RESUMED = Warning, "may-have-resumed", "The command may resume by itself, and so count a replayed reply twice", "if it skips work that it has done, its results may hold duplicates: start it afresh, and from then on use --replay undelivered";
}
