//! What providers, proxies and SDKs do differently, as data. A new server's habit belongs here.

/// Variables from which some SDK or harness takes a base URL are one of these prefixes, then `_`,
/// then one of the endings below.
const VARIABLE_PREFIXES: [&str; 33] = [
    "ANTHROPIC",
    "ANTHROPIC_AWS",
    "ANTHROPIC_BEDROCK",
    "ANTHROPIC_BEDROCK_MANTLE",
    "ANTHROPIC_FOUNDRY",
    "ANTHROPIC_GOOGLE_CLOUD",
    "ANTHROPIC_VERTEX",
    "AWS_BEDROCK",
    "AZURE",
    "AZUREAI",
    "AZUREAI_ANTHROPIC",
    "AZUREAI_OPENAI",
    "AZURE_AI",
    "AZURE_OPENAI",
    "BEDROCK",
    "CEREBRAS",
    "DEEPINFRA",
    "DEEPSEEK",
    "FIREWORKS",
    "GEMINI",
    "GOOGLE",
    "GOOGLE_GEMINI",
    "GROK",
    "GROQ",
    "LITELLM_PROXY",
    "MISTRAL",
    "OPENAI",
    "OPENAI_LIKE",
    "OPENROUTER",
    "PERPLEXITY",
    "SAMBANOVA",
    "TOGETHER",
    "XAI",
];
const VARIABLE_ENDINGS: [&str; 6] =
    ["API_BASE", "API_BASE_URL", "API_HOST", "API_URL", "BASE_URL", "ENDPOINT"];

pub const OPENAI: &str = "OPENAI_BASE_URL";
pub const ANTHROPIC: &str = "ANTHROPIC_BASE_URL";
pub const OPENAI_URL: &str = "https://api.openai.com/v1";
pub const ANTHROPIC_URL: &str = "https://api.anthropic.com";
/// Some libraries read only the first name, and go to the provider itself if it is not set.
pub const OTHER_NAMES: [(&str, &str); 3] = [
    ("OPENAI_API_BASE", OPENAI),
    ("ANTHROPIC_API_BASE", ANTHROPIC),
    ("ANTHROPIC_API_URL", ANTHROPIC),
];

pub fn is_base_url_variable(name: &str) -> bool {
    let prefix = |ending: &&str| name.strip_suffix(ending)?.strip_suffix('_');
    VARIABLE_ENDINGS.iter().filter_map(prefix).any(|prefix| VARIABLE_PREFIXES.contains(&prefix))
}

/// How the paths start that only Anthropic has.
pub const ANTHROPIC_PATHS: [&str; 2] = ["/v1/messages", "/v1/oauth/"];

/// How the paths of the `POST` endpoints end that cost nothing. Listing models is free as well.
pub const FREE_POSTS: [&str; 4] =
    ["messages/count_tokens", "responses/input_tokens", "moderations", "oauth/token"];

/// Members of a request that bring fees, or calls to other models, which its tokens do not show.
pub const UNBOUNDED_MEMBERS: [&str; 17] = [
    "audio",
    "compaction",
    "compound_custom",
    "container",
    "context_management",
    "data_sources",
    "fallbacks",
    "mcp_servers",
    "models",
    "multi_agent",
    "plugins",
    "prediction",
    "prompt",
    "search_parameters",
    "search_settings",
    "thread",
    "web_search_options",
];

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
pub const CLIENT_TOOLS: [&str; 6] =
    ["apply_patch", "bash_", "computer", "local_shell", "memory_", "text_editor_"];

/// The members that ask for a level of service, in a request, and that name it, in a reply.
pub const TIER_MEMBERS: [&str; 3] = ["service_tier", "speed", "inference_geo"];
/// What servers call the level that the plain rates are for.
pub const STANDARD_TIERS: [&str; 8] =
    ["", "auto", "default", "global", "not_available", "on_demand", "standard", "standard_only"];
/// A level that never costs more than the standard one.
pub const CHEAP_TIER: &str = "flex";

/// These reject `max_tokens` for newer models. Other servers ignore `max_completion_tokens`.
pub const HOSTS_WITH_COMPLETION_LIMIT: [&str; 2] = [".openai.com", ".azure.com"];

/// Where servers put the count of cache reads, within OpenAI's usage or its details of the input.
pub const CACHE_READS: [&str; 3] =
    ["/cached_tokens", "/prompt_cache_hit_tokens", "/cache_read_input_tokens"];
pub const CACHE_WRITES: [&str; 2] = ["/cache_write_tokens", "/cache_creation_input_tokens"];
pub const CACHE_WRITES_1H: [&str; 1] = ["/cache_creation_token_details/ephemeral_1h_input_tokens"];
pub const CACHE_WRITES_12H: [&str; 1] = ["/cache_write_tokens_details/ttl_12h_tokens"];
/// Where servers put their own charge, and by how many places its point must move to give dollars.
pub const OWN_CHARGES: [(&str, i32); 3] =
    [("/cost", 0), ("/cost/total_cost", 0), ("/cost_in_usd_ticks", 10)];

/// The headers that hold the provider's id for a request. The first two are the usual ones.
pub const ID_HEADERS: [&str; 5] =
    ["x-request-id", "request-id", "apim-request-id", "x-generation-id", "x-litellm-call-id"];
pub const CLIENT_ID_HEADER: &str = "x-client-request-id";
