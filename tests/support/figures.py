"""Reads a result in the forms that assertions compare."""


def outcomes(stats):
    return {outcome: count for outcome, count in stats.outcomes.items() if count}


def errors(result):
    return {(each.outcome, each.status, each.code): each.count for each in result.error_details}


def codes(notes):
    return [note.code for note in notes]
