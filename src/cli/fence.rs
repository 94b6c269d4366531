use camino::Utf8PathBuf;
use clap::Args;

use crate::live::FenceOptions;

#[derive(Args)]
#[command(next_help_heading = "Hosts")]
pub struct FenceArgs {
    /// Cap and keep the calls to this host too, although it is no known provider
    #[arg(long, value_name = "HOST[:PORT]")]
    meter: Vec<String>,
    /// Keep this server's replies, and book them at no cost
    #[arg(long, value_name = "HOST[:PORT]")]
    free: Vec<String>,
    /// Pass on this host's traffic unopened, because it sells no model calls
    #[arg(long, value_name = "HOST")]
    pass: Vec<String>,
    /// Pass on all calls to this host with no cap; the totals become lower bounds
    #[arg(long, value_name = "HOST")]
    unmetered: Vec<String>,
    /// Let clients that ignore HTTPS_PROXY connect directly, with no cap
    #[arg(long)]
    no_fence: bool,
    /// Append a line for each connection and call, which says what attestor did with it and why
    #[arg(long, value_name = "FILE")]
    log: Option<Utf8PathBuf>,
}

impl From<FenceArgs> for FenceOptions {
    fn from(FenceArgs { meter, free, pass, unmetered, no_fence, log }: FenceArgs) -> Self {
        Self { meter, free, pass, unmetered, no_fence, log }
    }
}
