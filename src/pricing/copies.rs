//! The copies of public price lists that `run` and `collect` keep in the user's cache.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::list::PriceList;

pub const LITELLM_COPY: &str = "litellm-prices.json";
const OLD: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn price_copy_path(name: &str) -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("attestor").join(name))
}

/// With its age. A copy from the future counts as none.
pub fn read_price_copy(path: &Path) -> Option<(PriceList, Duration)> {
    let age = path.metadata().ok()?.modified().ok()?.elapsed().ok()?;
    let mut list = PriceList::decode(&std::fs::read(path).ok()?).ok()?;
    list.is_old = age > OLD;
    Some((list, age))
}

pub struct CachedPrices {
    pub list: PriceList,
    pub path: PathBuf,
    pub age: Duration,
}

/// The copy of LiteLLM's list that an earlier run left.
pub fn cached_prices() -> Option<CachedPrices> {
    let path = price_copy_path(LITELLM_COPY)?;
    read_price_copy(&path).map(|(list, age)| CachedPrices { list, path, age })
}
