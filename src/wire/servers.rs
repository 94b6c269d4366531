//! What providers, proxies and SDKs do differently, as data. A new server's quirk belongs here.

use super::fields::snake_case;
use crate::base::{Label, label};
use crate::pricing::{CHEAP_TIER, Market};

/// How the paths start that only Anthropic has.
pub const ANTHROPIC_PATHS: [&str; 2] = ["/v1/messages", "/v1/oauth/"];

/// How the paths end that take a `POST` and charge nothing for it, in any protocol.
pub const FREE_ENDINGS: [&str; 2] = ["/files", "/traces/ingest"];

/// OpenAI's conversations only hold items for later calls. Mistral's, at the same path, call a model.
pub fn only_stores(host: &str, path: &str) -> bool {
    // Elsewhere in a path, the word may be the name of a deployment at Azure.
    let in_api = path.strip_prefix("/openai").unwrap_or(path);
    in_api.starts_with("/v1/conversations") && Market::of(host, path).is_openais()
}

/// How those of them end whose replies later calls depend on.
const DEPENDED_ON_ENDINGS: [&str; 6] =
    ["/files", "/conversations", "/count_tokens", "/count-tokens", "/input_tokens", ":countTokens"];

pub fn is_depended_on(free_path: &str) -> bool {
    DEPENDED_ON_ENDINGS.iter().any(|end| free_path.trim_end_matches('/').ends_with(end))
}

/// What a provider's error says, in lower case, if it is the account that is at fault and not the request.
const ACCOUNT_FAULTS: [&str; 12] = [
    "api key",
    "api_key",
    "billing",
    "credit balance",
    "credits",
    "insufficient balance",
    "insufficient funds",
    "quota",
    "spend limit",
    "spending limit",
    "usage limit",
    "organization has been disabled",
];

/// Whether a rejection's body blames the account. Some providers send those with the status of a bad request.
pub fn blames_the_account(body: &[u8]) -> bool {
    let reply: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    // Gemini wraps a stream's error in a list.
    let reply = reply.get(0).unwrap_or(&reply);
    let said = ["/error/message", "/error/code", "/error/type", "/error", "/message"];
    let mut said = said.iter().filter_map(|at| reply.pointer(at)?.as_str()).map(str::to_lowercase);
    said.any(|text| ACCOUNT_FAULTS.iter().any(|fault| text.contains(fault)))
}

/// Inspect AI marks each of its calls with this header.
pub const INSPECT_HEADER: &str = "x-irid";

/// How the paths end at which providers sell a model's work, and that no other kind of server has. No protocol
/// here knows them.
const PAID_ENDINGS: [&str; 7] = [
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/fine_tuning/jobs",
    "/images/edits",
    "/images/generations",
    "/images/variations",
];
/// Parts of further paths at which providers do, and which other servers have too.
const OFTEN_PAID_PARTS: [&str; 14] = [
    "batches",
    "chat",
    "complet",
    "embed",
    "generat",
    "infer",
    "invoke",
    "messages",
    "ocr",
    "predict",
    "rerank",
    "responses",
    "runs",
    "videos",
];

/// The sellers whose batches have OpenAI's path, and another format.
pub const SELLERS_WITH_OWN_BATCHES: [&str; 2] = ["together_ai", "xai"];

/// Whether a request that no protocol knows is to make a batch, as those of Gemini, Mistral and Bedrock are.
pub fn is_other_batch(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    path.contains("batch") || path.ends_with("/model-invocation-job")
}

pub fn is_paid_everywhere(path: &str) -> bool {
    PAID_ENDINGS.iter().any(|end| path.trim_end_matches('/').ends_with(end))
}

/// Whether a request that is no known model call may still buy a model's work.
pub fn may_be_paid(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    OFTEN_PAID_PARTS.iter().any(|part| path.contains(part))
}

/// Members of a request that bring fees, or calls to other models, which its tokens do not show.
pub const UNBOUNDED_MEMBERS: [&str; 15] = [
    "audio",
    "compaction",
    "compound_custom",
    "container",
    "context_management",
    "data_sources",
    "fallbacks",
    "models",
    "multi_agent",
    "plugins",
    "prediction",
    "prompt",
    "search_parameters",
    "search_settings",
    "thread",
];

pub const WEB_SEARCH: &str = "web_search";

/// Members of a request that turn on a tool which the provider runs.
pub const TOOL_MEMBERS: [&str; 2] = ["mcp_servers", "web_search_options"];

/// The provider's tools that cost only tokens and searches, both of which a reply counts. The second list has how
/// their names start. Anthropic's dated `code_execution` and OpenAI's `web_search_preview` have other fees.
const COUNTED_TOOLS: [&str; 4] = ["code_execution", "google_search", "url_context", WEB_SEARCH];
const COUNTED_TOOL_FAMILIES: [&str; 4] = ["mcp", "tool_search", "web_fetch", "web_search_2"];

/// Whether a reply shows all that the tool cost.
pub fn is_counted_tool(name: &str) -> bool {
    COUNTED_TOOLS.contains(&&*snake_case(name))
        || COUNTED_TOOL_FAMILIES.iter().any(|start| name.starts_with(start))
}

/// Parts of the names of models that pass each call on to another, whose price is not known beforehand.
pub const ROUTERS: [&str; 2] = ["model-router", "model_router"];

/// Parts of the names of models that search the web by themselves, for a fee.
pub const SEARCHING_MODELS: [&str; 6] = [
    ":online",
    "-search-preview",
    "-search-api",
    "deep-research",
    "groq/compound",
    "compound-beta",
];

/// How the types of the tools start that a provider defines, and the client runs.
pub const CLIENT_TOOLS: [&str; 8] = [
    "apply_patch",
    "bash_",
    "browser_toolset",
    "computer",
    "local_shell",
    "memory_",
    "text_editor_",
    "wait",
];

/// The members that ask for a level of service, in a request, and that name it, in a reply.
pub const TIER_MEMBERS: [&str; 3] = ["service_tier", "speed", "inference_geo"];
/// What servers call the level that the plain rates are for. A line of a batch has plain rates of its own.
pub const STANDARD_TIERS: [&str; 9] = [
    "",
    "auto",
    "batch",
    "default",
    "global",
    "not_available",
    "on_demand",
    "standard",
    "standard_only",
];

/// Whether a level of service may cost more than the standard one.
pub fn is_dearer_tier(tier: &str) -> bool {
    !STANDARD_TIERS.contains(&tier) && tier != CHEAP_TIER
}

/// Levels that apply together have rates under their joined names, such as `fastus`.
pub fn combined_tier(tiers: impl Iterator<Item = Label>) -> Option<Label> {
    tiers.reduce(|first, next| label(&format!("{first}{next}")))
}

/// Where servers put the count of cache reads, within OpenAI's usage or its details of the input.
pub const CACHE_READS: [&str; 3] =
    ["/cached_tokens", "/prompt_cache_hit_tokens", "/cache_read_input_tokens"];
pub const CACHE_WRITES: [&str; 2] = ["/cache_write_tokens", "/cache_creation_input_tokens"];
pub const CACHE_WRITES_1H: [&str; 1] = ["/cache_creation_token_details/ephemeral_1h_input_tokens"];
pub const CACHE_WRITES_12H: [&str; 1] = ["/cache_write_tokens_details/ttl_12h_tokens"];
/// Where servers put their own charge, and by how many places its point must move to give dollars.
pub const OWN_CHARGES: [(&str, i32); 3] =
    [("/cost", 0), ("/cost/total_cost", 0), ("/cost_in_usd_ticks", 10)];

/// The headers that hold the provider's id for a request.
pub const USUAL_ID_HEADERS: [&str; 2] = ["x-request-id", "request-id"];
pub const AZURE_ID_HEADER: &str = "apim-request-id";
pub const OTHER_ID_HEADERS: [&str; 4] =
    ["x-amzn-requestid", AZURE_ID_HEADER, "x-generation-id", "x-litellm-call-id"];
pub const CLIENT_ID_HEADER: &str = "x-client-request-id";

/// Anthropic's beta for a longer window, which a header or the body may name, and that window.
pub const LONG_WINDOW: (&[u8], u64) = (b"context-1m", 1_000_000);

/// The headers that an SDK reads as part of a reply, and that are kept with it.
pub const KEPT_HEADERS: [&str; 3] =
    ["x-amzn-errortype", "x-amzn-bedrock-input-token-count", "x-amzn-bedrock-output-token-count"];
