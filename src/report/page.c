#include "report/page.h"

#include "base/write.h"

#include <stdlib.h>
#include <string.h>

// The page is page.html, which ends by PAGE_MARK the element for the figures; the figures; and the scripts.
__asm__(".pushsection .rodata\n"
        "PAGE_START: .incbin \"src/report/template/page.html\"\n.byte 0\n"
        "PAGE_SCRIPTS: .incbin \"src/report/template/charts.js\"\n"
        ".incbin \"src/report/template/score.js\"\n"
        ".incbin \"src/report/template/suspects.js\"\n"
        ".incbin \"src/report/template/run.js\"\n"
        ".incbin \"src/report/template/compare.js\"\n"
        ".incbin \"src/report/template/bench.js\"\n.byte 0\n"
        ".popsection");
extern const char PAGE_START[] __attribute__((visibility("hidden")));
extern const char PAGE_SCRIPTS[] __attribute__((visibility("hidden")));

static bool write_page(FILE *stream, const void *json) {
    fputs(PAGE_START, stream);
    // With no "<" in the figures, nothing in them can end their element.
    for (const char *at = json; *at;) {
        size_t plain = strcspn(at, "<");
        fwrite(at, 1, plain, stream);
        at += plain;
        for (; *at == '<'; at++)
            fputs("\\u003c", stream);
    }
    fprintf(stream, "\n</script>\n<script>\n%s</script>\n", PAGE_SCRIPTS);
    return true;
}

bool page_write(const char *path, const cJSON *figures) {
    char *json = json_text(figures, false);
    bool ok = json && write_file(path, write_page, json);
    free(json);
    return ok;
}
