"""The grammars of the string formats, as expressions that mean the same to `re` and to RE2.

An `EVERYDAY_` one is a small subset of its grammar, for those who embed it in a larger expression.
"""

_ALNUM = "A-Za-z0-9"

HOUR = "(?:[01][0-9]|2[0-3])"
OFFSET = f"(?:[Zz]|[+-]{HOUR}:[0-5][0-9])"
TIME_OF_DAY = rf"{HOUR}:[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?"
TIME_WITH_OFFSET = TIME_OF_DAY + OFFSET

_HOURS_ON = "T(?:[0-9]+H(?:[0-9]+M(?:[0-9]+S)?)?|[0-9]+M(?:[0-9]+S)?|[0-9]+S)"
_YEARS_ON = "(?:[0-9]+Y(?:[0-9]+M(?:[0-9]+D)?)?|[0-9]+M(?:[0-9]+D)?|[0-9]+D)"
DURATION = f"P(?:{_YEARS_ON}(?:{_HOURS_ON})?|{_HOURS_ON}|[0-9]+W)"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"

_GROUP = "[0-9A-Fa-f]{1,4}"


def _shortened(most_before: int) -> str:
    return f"(?:(?:{_GROUP}:){{0,{most_before - 1}}}{_GROUP})?::" if most_before else "::"


_FIRST_96_BITS = "|".join(
    [f"(?:{_GROUP}:){{6}}", *(f"{_shortened(before)}(?:{_GROUP}:){{{5 - before}}}" for before in range(6))]
)
IPV6 = f"(?:(?:{_FIRST_96_BITS})(?:{_GROUP}:{_GROUP}|{IPV4})|{_shortened(6)}{_GROUP}|{_shortened(7)})"

LONGEST_HOSTNAME = 253
_LABEL = f"[{_ALNUM}](?:[{_ALNUM}-]{{0,61}}[{_ALNUM}])?"
HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"
# Never `xn--`, and so short that six fit in a name.
_EVERYDAY_LABEL = f"(?:[A-WYZa-wyz0-9](?:[{_ALNUM}-]{{0,39}}[{_ALNUM}])?|[Xx][{_ALNUM}]{{0,40}})"
EVERYDAY_HOSTNAME = rf"{_EVERYDAY_LABEL}(?:\.{_EVERYDAY_LABEL}){{0,5}}"

_UNESCAPED = rf"{_ALNUM}\-._~!$&'()*+,;="


def _uri_character(others: str) -> str:
    return f"(?:[{_UNESCAPED}{others}]|%[0-9A-Fa-f]{{2}})"


_SCHEME = rf"[A-Za-z][{_ALNUM}+.\-]*:"
_IP_LITERAL = rf"\[(?:{IPV6}|[Vv][0-9A-Fa-f]+\.[{_UNESCAPED}:]+)\]"
_PORT_AND_PATH = f"(?::[0-9]*)?(?:/{_uri_character(':@/')}*)?"
_WITH_AUTHORITY = f"//(?:{_uri_character(':')}*@)?(?:{_IP_LITERAL}|{_uri_character('')}*){_PORT_AND_PATH}"
_SEGMENTS = f"(?:{_uri_character(':@')}{_uri_character(':@/')}*)?"
_PATH_WITHOUT_SCHEME = f"/{_SEGMENTS}|(?:{_uri_character('@')}+(?:/{_uri_character(':@/')}*)?)?"
_QUERY_AND_FRAGMENT = rf"(?:\?{_uri_character(':@/?')}*)?(?:#{_uri_character(':@/?')}*)?"
URI = f"{_SCHEME}(?:{_WITH_AUTHORITY}|/?{_SEGMENTS}){_QUERY_AND_FRAGMENT}"
URI_REFERENCE = f"(?:{URI}|(?:{_WITH_AUTHORITY}|{_PATH_WITHOUT_SCHEME}){_QUERY_AND_FRAGMENT})"
EVERYDAY_URI = f"{_SCHEME}(?://[{_UNESCAPED}]*{_PORT_AND_PATH}|/?{_SEGMENTS}){_QUERY_AND_FRAGMENT}"
EVERYDAY_URI_REFERENCE = f"(?:{EVERYDAY_URI}|(?:{_PATH_WITHOUT_SCHEME}){_QUERY_AND_FRAGMENT})"

_ATOM = rf"[{_ALNUM}!#$%&'*+\-/=?^_`{{|}}~]+"
_DOTTED = rf"{_ATOM}(?:\.{_ATOM})*"
_QUOTED = r'"(?:[ !#-\[\]-~]|\\[ -~])*"'
_SUBDOMAIN = f"[{_ALNUM}]+(?:-+[{_ALNUM}]+)*"
_DOMAIN = rf"{_SUBDOMAIN}(?:\.{_SUBDOMAIN})*"
MAILBOX = rf"(?:{_DOTTED}|{_QUOTED})@(?:{_DOMAIN}|\[(?:{IPV4}|[Ii][Pp][Vv]6:{IPV6})\])"
EVERYDAY_MAILBOX = f"{_DOTTED}@{_DOMAIN}"
