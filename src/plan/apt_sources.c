#include "plan/apt_sources.h"

#include "base/text.h"
#include "policy/match.h"

#define SPACE " \t\r\n"
#define SOURCE_LIMIT 256

struct source {
    const char *at;  /* where the address stands in the text */
    const char *uri; /* a copy of it */
    const char *suite;
};

struct sources LIST_OF(struct source);

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return line + (*line == '\n');
}

static bool is_blank(const char *line)
{
    return strchr("\n", line[strspn(line, " \t\r")]) != NULL;
}

static const char *word_at(struct arena *arena, const char *text)
{
    text += strspn(text, " \t");
    return arena_copy_bytes(arena, text, strcspn(text, SPACE));
}

/* Takes the first address and the first suite of each line or paragraph, up to SOURCE_LIMIT of them. */
static struct sources parse(struct arena *arena, const char *text)
{
    struct sources sources = {0};
    struct source paragraph = {0};
    for (const char *line = text; *line && sources.count < SOURCE_LIMIT; line = next_line(line)) {
        const char *start = line + strspn(line, " \t");
        if (is_blank(line))
            paragraph = (struct source){0};
        else if (strncasecmp(line, "URIs:", strlen("URIs:")) == 0)
            paragraph.at = line + strlen("URIs:");
        else if (strncasecmp(line, "Suites:", strlen("Suites:")) == 0)
            paragraph.suite = word_at(arena, line + strlen("Suites:"));
        else if (text_after(start, "deb ") || text_after(start, "deb\t") || text_after(start, "deb-src")) {
            const char *at = start + strcspn(start, SPACE);
            at += strspn(at, " \t");
            at += *at == '[' ? strcspn(at, "]\n") : 0;
            at += strspn(at, "] \t");
            paragraph = (struct source){at, .suite = word_at(arena, at + strcspn(at, SPACE))};
        }
        if (!paragraph.at || !paragraph.suite)
            continue;
        paragraph.at += strspn(paragraph.at, " \t");
        paragraph.uri = word_at(arena, paragraph.at);
        list_add(arena, &sources, paragraph);
        paragraph = (struct source){0};
    }
    return sources;
}

/* False too for an address that is not on the web. */
static bool has_access(const struct network_policy *network, const char *uri, bool is_allowed)
{
    const char *secure = text_after(uri, "https://");
    const char *host = secure ? secure : text_after(uri, "http://");
    struct destination destination;
    struct denial denial;
    return host && destination_parse(host, strcspn(host, "/"), secure ? 443 : 80, &destination) &&
           (match_destination(network, &destination, &denial) != ACCESS_DENIED) == is_allowed;
}

static const char *last_folder(struct arena *arena, const char *uri)
{
    size_t end = strlen(uri) - (text_ends_with(uri, "/") ? 1 : 0);
    const char *slash = memrchr(uri, '/', end);
    return slash ? arena_copy_bytes(arena, slash, (size_t)(uri + end - slash)) : uri;
}

static const char *find_mirror(struct arena *arena, const struct network_policy *network, const struct source *wanted,
                               const struct sources *mirrors)
{
    const char *best = NULL;
    int best_score = 0;
    const char *folder = last_folder(arena, wanted->uri);
    list_each (mirror, mirrors) {
        int score = 2 * text_equal(mirror->suite, wanted->suite) + text_equal(last_folder(arena, mirror->uri), folder);
        if (score > best_score && has_access(network, mirror->uri, true)) {
            best = mirror->uri;
            best_score = score;
        }
    }
    return best;
}

const char *apt_sources_redirect(struct arena *arena, const struct network_policy *network, const char *of_image,
                                 const char *of_host)
{
    struct sources sources = parse(arena, of_image);
    struct sources mirrors = parse(arena, of_host);
    const char *done = NULL;
    const char *rest = of_image;
    list_each (source, &sources) {
        const char *mirror =
            has_access(network, source->uri, false) ? find_mirror(arena, network, source, &mirrors) : NULL;
        if (!mirror)
            continue;
        done = arena_format(arena, "%s%.*s%s", done ? done : "", (int)(source->at - rest), rest, mirror);
        rest = source->at + strlen(source->uri);
    }
    return done ? arena_format(arena, "%s%s", done, rest) : NULL;
}
