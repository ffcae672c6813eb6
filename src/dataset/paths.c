#include "dataset/paths.h"

#include "image/read.h"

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

bool add_place(Places *places, const char *folder) {
    for (int i = 0; i < places->count; i++)
        if (same_file(places->folders[i].text, folder))
            return true;
    return path_format(&places->folders[places->count++], "%s", folder);
}

bool locate(const char *name, const Places *places, Path *path, int *place) {
    *place = NOWHERE;
    Path other;
    for (int i = 0; i < places->count; i++) {
        if (!path_join(&other, places->folders[i].text, name))
            return false;
        if (!path_exists(other.text))
            continue;
        if (*place == NOWHERE)
            *path = other, *place = i;
        else if (!same_file(path->text, other.text))
            return fail("\"%.300s\" could be %s or %s; write its full path, or run trainer in %s", name, path->text,
                        other.text, places->folders[0].text);
    }
    // CVAT's export starts each path with data/, and has no such folder.
    if (*place == NOWHERE && strncmp(name, "data/", strlen("data/")) == 0 && places->count > 0 &&
        path_join(path, places->folders[0].text, name + strlen("data/")) && path_exists(path->text))
        *place = 0;
    return *place != NOWHERE || path_format(path, "%s", name);
}
