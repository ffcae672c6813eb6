#include "data/written_path.h"

#include "data/folder.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

bool read_written_path(const char *text, Path *path) {
    const char *home = text[0] == '~' && (text[1] == '/' || !text[1]) && !path_exists(text) ? getenv("HOME") : NULL;
    if (!path_format(path, "%s%s", home ? home : "", text + (home != NULL)))
        return false;
    const char *protectable = strchr(text, '/') ? " ()&'[]" : " "; // A path from Windows has no slash.
    char *to = path->text;
    for (const char *from = to; *from; from++) {
        bool protects = from[0] == '\\' && from[1] && strchr(protectable, from[1]);
        from += protects;
        *to++ = (char)(*from == '\\' ? '/' : *from);
    }
    *to = '\0';
    return true;
}

const char *why_no_path(const char *text) {
    if (isalpha((unsigned char)text[0]) && text[1] == ':' && (text[2] == '/' || text[2] == '\\' || !text[2]))
        return "it starts with a Windows drive letter, and this is Linux; write the path as it is on this machine";
    if (strncmp(text + strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789"), "://", 3) == 0)
        return "it is a network address; use a folder on this machine";
    if (strncmp(text, "\\\\", 2) == 0)
        return "it is a Windows network share; write the path as it is on this machine";
    if ((text[0] == '$' && text[1]) || strstr(text, "/$") || (text[0] == '%' && strchr(text + 1, '%')))
        return "it has a variable, and no shell reads this; write the variable's value";
    return NULL;
}

const char *why_no_image_path(const char *text) {
    Path start;
    for (const char *end = text; (end = strpbrk(end, " \t,;")) && !why_no_path(text); end++)
        if (path_format(&start, "%.*s", (int)(end - text), text) && has_image_extension(start.text))
            return "boxes or a label follow the image's name; keep only the path on the line, and put the boxes in a "
                   ".txt file beside the image";
    return why_no_path(text);
}

int locate(const char *name, const char *const *folders, int count, Path *path) {
    if (path_exists(name))
        return path_format(path, "%s", name) ? 0 : NOWHERE;
    for (int i = 0; i < count && name[0] != '/'; i++)
        if (path_format(path, "%s/%s", folders[i], name) && path_exists(path->text))
            return i + 1;
    for (int i = 0; i < count && strncmp(name, "data/", strlen("data/")) == 0; i++)
        if (path_format(path, "%s/%s", folders[i], name + strlen("data/")) && path_exists(path->text))
            return IN_EXPORT;
    (void)path_format(path, "%s", name);
    return NOWHERE;
}
