// Gives the elements of an XML file to a reader, through expat.
#include "base/library.h"
#include "dataset/labels/labels.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

static const char NEED[] = "expat (Debian: libexpat1-dev; Red Hat: expat-devel)";

#if __has_include(<expat.h>)
#include <expat.h>

// clang-format off
#define CALLS(X) \
    X(XML_ParserCreate) X(XML_ParserFree) X(XML_SetUserData) X(XML_SetElementHandler) X(XML_SetCharacterDataHandler) \
    X(XML_SetEntityDeclHandler) X(XML_Parse) X(XML_StopParser) X(XML_GetCurrentLineNumber) X(XML_GetErrorCode) \
    X(XML_ErrorString)
// clang-format on
static struct { CALLS(LIBRARY_MEMBER) } expat;
static Library library = {"XML", NEED, (const char *const[]){"libexpat.so.1", NULL},
                          (const char *const[]){CALLS(LIBRARY_NAME) NULL}, .table = &expat};

typedef struct {
    XML_Parser parser;
    XmlStart *start;
    XmlEnd *end;
    void *context;
    char place[256];
    char text[2048]; // of the innermost element
    int failed_line;
} XmlReader;

static int line_of(const XmlReader *reader) {
    return reader->failed_line ? reader->failed_line : (int)expat.XML_GetCurrentLineNumber(reader->parser);
}

static void stop_unless(XmlReader *reader, bool ok) {
    if (ok || reader->failed_line)
        return;
    reader->failed_line = line_of(reader);
    expat.XML_StopParser(reader->parser, XML_FALSE);
}

static bool open_element(XmlReader *reader, const char *name, const char **attributes) {
    name = strchr(name, ':') ? strchr(name, ':') + 1 : name; // without its namespace
    char *end = strchr(reader->place, '\0');
    if (strlen(name) + 2 > (size_t)(reader->place + sizeof reader->place - end))
        return fail("the elements nest too deeply for a file of labels");
    for (*end++ = '/'; *name; name++)
        *end++ = (char)tolower((unsigned char)*name);
    *end = reader->text[0] = '\0';
    return reader->start(reader->context, reader->place, attributes, line_of(reader));
}

static void on_start(void *context, const XML_Char *name, const XML_Char **attributes) {
    XmlReader *reader = context;
    stop_unless(reader, reader->failed_line || open_element(reader, name, attributes));
}

static void on_end(void *context, const XML_Char *name) {
    (void)name;
    XmlReader *reader = context;
    stop_unless(reader,
                reader->failed_line || !reader->end || reader->end(reader->context, reader->place, trim(reader->text)));
    if (!reader->failed_line)
        *strrchr(reader->place, '/') = '\0';
}

static void on_text(void *context, const XML_Char *text, int length) {
    XmlReader *reader = context;
    append_text(reader->text, sizeof reader->text, "%.*s", length, text);
}

// A few lines of entities can stand for gigabytes of text.
static void on_entity(void *context, const XML_Char *name, int parameter, const XML_Char *value, int length,
                      const XML_Char *base, const XML_Char *system, const XML_Char *public, const XML_Char *notation) {
    (void)parameter, (void)value, (void)length, (void)base, (void)system, (void)public, (void)notation;
    stop_unless(context, fail("the file declares the entity %.40s, which labels do not use; remove it", name));
}

static bool parse(XmlReader *reader, FILE *stream) {
    expat.XML_SetUserData(reader->parser, reader);
    expat.XML_SetElementHandler(reader->parser, on_start, on_end);
    expat.XML_SetCharacterDataHandler(reader->parser, on_text);
    expat.XML_SetEntityDeclHandler(reader->parser, on_entity);
    char piece[1 << 16];
    for (size_t size = 1; size > 0;) {
        size = fread(piece, 1, sizeof piece, stream);
        if (ferror(stream))
            return fail("cannot read: %s", strerror(errno));
        if (expat.XML_Parse(reader->parser, piece, (int)size, size == 0) != XML_STATUS_OK)
            return !reader->failed_line && fail("this is not valid XML (%s); correct it, and save it as UTF-8",
                                                expat.XML_ErrorString(expat.XML_GetErrorCode(reader->parser)));
    }
    return true;
}

bool read_xml(FILE *stream, const char *path, XmlStart *start, XmlEnd *end, void *context) {
    if (!library_load(&library))
        return fail("%s: %s", path, error_message());
    XmlReader reader = {expat.XML_ParserCreate(NULL), start, end, context, .failed_line = 0};
    if (!reader.parser)
        return fail("out of memory while reading %s", path);
    bool ok = parse(&reader, stream) || fail("%s:%d: %s", path, line_of(&reader), error_message());
    expat.XML_ParserFree(reader.parser);
    return ok;
}
#else
bool read_xml(FILE *stream, const char *path, XmlStart *start, XmlEnd *end, void *context) {
    (void)stream, (void)start, (void)end, (void)context;
    return library_is_absent("XML", NEED) || fail("%s: %s", path, error_message());
}
#endif
