//! Fetches a public price list when the first call needs it, and keeps a copy for a day.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::{Request, header};
use http_body_util::{BodyExt, Either, Full, Limited};

use super::client::Sender;
use crate::pricing::{ListSource, PriceBook, PriceList};
use crate::wire;

const FRESH: Duration = Duration::from_secs(24 * 3600);
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const LIST_BYTES_MAX: usize = 64 << 20;

pub struct PriceLists {
    book: Arc<PriceBook>,
    /// Calls that come together share one fetch.
    fetched: tokio::sync::Mutex<Vec<ListSource>>,
}

/// The list's address, and the name of its copy.
fn whereabouts(source: ListSource) -> (&'static str, &'static str) {
    match source {
        ListSource::LiteLlm => (
            "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json",
            "litellm-prices.json",
        ),
        ListSource::OpenRouter => ("https://openrouter.ai/api/v1/models", "openrouter-prices.json"),
    }
}

impl PriceLists {
    pub fn new(book: Arc<PriceBook>) -> Self {
        Self { book, fetched: Default::default() }
    }

    /// Gives the book the list, or the reason why there is none. Returns a warning if an old copy had to serve.
    pub async fn supply(&self, source: ListSource, sender: &Sender) -> Option<String> {
        let mut fetched = self.fetched.lock().await;
        if fetched.contains(&source) {
            return None;
        }
        let (url, name) = whereabouts(source);
        let path = dirs::cache_dir().map(|folder| folder.join("attestor").join(name));
        let (list, warning) = match path.as_deref().and_then(read_copy) {
            Some((list, age)) if age < FRESH => (Ok(list), None),
            copy => match (fetch(url, path, sender).await, copy) {
                (Ok(list), _) => (Ok(list), None),
                (Err(cause), Some((list, age))) => {
                    let days =
                        crate::base::count((age.as_secs() / FRESH.as_secs()) as usize, "day");
                    (
                        Ok(list),
                        Some(format!(
                            "{url} could not be fetched ({cause:#}), so a copy from {days} ago prices the calls"
                        )),
                    )
                }
                (Err(cause), None) => (
                    Err(format!(
                        "no price is known, because {url} could not be fetched ({cause:#}); download it another way, and name it with --prices, or as prices_file in the config"
                    )),
                    None,
                ),
            },
        };
        self.book.supply(source, list);
        fetched.push(source);
        warning
    }
}

/// With its age. A copy from the future counts as none.
fn read_copy(path: &Path) -> Option<(PriceList, Duration)> {
    let age = path.metadata().ok()?.modified().ok()?.elapsed().ok()?;
    Some((PriceList::decode(&std::fs::read(path).ok()?).ok()?, age))
}

async fn fetch(url: &str, copy: Option<PathBuf>, sender: &Sender) -> Result<PriceList> {
    let download = async {
        let request = Request::get(url).header(header::ACCEPT_ENCODING, "gzip");
        let request =
            request.header(header::USER_AGENT, "attestor").body(Either::Left(Full::default()))?;
        let (head, body) =
            sender.send(request).await.map_err(|it| anyhow!(it.cause()))?.into_parts();
        ensure!(head.status.is_success(), "it answered {}", head.status);
        let body = Limited::new(body, LIST_BYTES_MAX)
            .collect()
            .await
            .map_err(|it| anyhow!(it))?
            .to_bytes();
        Ok(wire::decoded(&head.headers, &body)?.unwrap_or_else(|| body.into()))
    };
    let bytes =
        tokio::time::timeout(FETCH_TIMEOUT, download).await.context("it took over a minute")??;
    let list = PriceList::decode(&bytes).map_err(|reason| anyhow!(reason))?;
    // Without a copy, the list is only fetched again next time.
    let _ = copy.map(|path| write_copy(&path, &bytes));
    Ok(list)
}

fn write_copy(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().context("it has no folder")?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}
