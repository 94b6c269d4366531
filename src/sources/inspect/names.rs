//! Inspect's file names, which are all that links a log to its buffer and its trace.

use super::evidence::{EvalLog, Spec};

const LOG_SUFFIXES: [&str; 2] = [".eval", ".json"];

fn log_stem(name: &str) -> Option<&str> {
    LOG_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))
}

/// Whether Inspect's recovery wrote the log of this name.
pub fn is_recovered(name: &str) -> bool {
    log_stem(name).is_some_and(|stem| stem.ends_with("-recovered"))
}

/// How the name of a log that was created at this time starts.
pub fn stamp(created: &str) -> String {
    created.replace([':', '+'], "-") + "_"
}

/// Whether the name starts with a time, as those of Inspect's logs do.
pub fn has_stamp(name: &str) -> bool {
    wildmatch::WildMatch::new("20??-??-??T??-??-??*_*_*").matches(name)
}

impl Spec {
    /// Whether some run of this task wrote a log of this name.
    pub fn task_wrote(&self, name: &str) -> bool {
        log_stem(name).is_some() && name.contains(&self.task_id)
    }
}

impl EvalLog {
    pub fn is_json(&self) -> bool {
        self.name.to_ascii_lowercase().ends_with(".json")
    }

    /// Whether this log's run wrote a log of this name. The log may have been renamed since.
    pub fn run_wrote(&self, name: &str) -> bool {
        // Older versions keep the `+` of the time zone.
        (name == self.name || self.spec.task_wrote(name))
            && name.replace('+', "-").starts_with(&self.spec.stamp)
    }
}

/// The log and the process in `<log>.<pid>.db`.
pub fn of_buffer(name: &str) -> Option<(&str, i32)> {
    let (log, pid) = name.strip_suffix(".db")?.rsplit_once('.')?;
    Some((log, pid.parse().ok()?)).filter(|_| log_stem(log).is_some())
}

/// The process in `trace-<pid>.log`. A trace that is compressed has no process any more.
pub fn of_trace(name: &str) -> Option<i32> {
    name.strip_prefix("trace-")?.strip_suffix(".log")?.parse().ok()
}

/// The log's path or URL in the detail of a traced write, which may end in a remark.
pub fn location_of_write(detail: &str) -> Option<&str> {
    let ends = LOG_SUFFIXES.iter().filter_map(|suffix| Some(detail.rfind(suffix)? + suffix.len()));
    Some(&detail[..ends.max()?])
}

/// The name of that log.
pub fn of_write(detail: &str) -> Option<&str> {
    location_of_write(detail)?.rsplit(['/', '\\']).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_the_log_and_the_process() {
        assert_eq!(stamp("2026-03-01T10:00:00+00:00"), "2026-03-01T10-00-00-00-00_");
        assert_eq!(of_buffer("a.b.eval.41.db"), Some(("a.b.eval", 41)));
        assert_eq!(of_buffer("a.json.41.db"), Some(("a.json", 41)));
        assert_eq!(of_buffer("copy.41.db"), None);
        assert_eq!((of_trace("trace-41.log"), of_trace("trace-41.log.gz")), (Some(41), None));
        assert_eq!(of_write("s3://logs/a.eval (compose: copy 9 bytes)"), Some("a.eval"));
    }
}
