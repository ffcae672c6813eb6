# Prints `make help`. A line "## Group: What it does" in a makefile describes the rule on the next line.
/^## / {
    group = substr($0, 4, index($0, ":") - 4)
    description = substr($0, index($0, ":") + 2)
    getline
    if (!(group in lines))
        groups[++count] = group
    lines[group] = lines[group] sprintf("  %-19s%s\n", substr($0, 1, index($0, ":") - 1), description)
}

END {
    print "Usage: make [TARGET]"
    for (i = 1; i <= count; i++)
        printf "\n%s\n%s", groups[i], lines[groups[i]]
}
