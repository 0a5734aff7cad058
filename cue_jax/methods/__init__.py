"""One file a method: objectives that fine-tune a classifier, and plug-ins for a frozen one."""
